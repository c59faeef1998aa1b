// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Privilege separation. A command that has root's rights must not parse other users' binaries,
 * stacks or sessions with them. So before it reads any, it forks a broker, which keeps the rights
 * and parses nothing, and confines itself for good: it takes a user id that owns nothing, gives up
 * all capabilities, and installs a seccomp filter.
 *
 * The rest of the code need not know. The filter (filter.c) turns each system call that needs
 * rights into a signal, whose handler (trap.c) has the broker (serve.c) make the call. That covers
 * the calls that libraries make, too. The broker opens a path that a process named with that
 * process's user's rights (file_open_for), and writes only in the places that are listed here.
 */
#pragma once

#include <sys/types.h>

#include "libop/base/error.h"
#include "libop/base/vec.h"

struct confinement {
	string_vec places; // the files and directories that the command may write
	uid_t invoker;	   // who ran sudo, and whose directories are written as them; or 0
	/*
	 * Whether the broker closes the descriptors that it inherits, but for directories and those
	 * in `kept`. It then holds no pipe or lock open, and cannot open /dev/stdout or /dev/fd/N.
	 */
	bool lets_go;
	id_vec kept;
};

void confinement_deinit(struct confinement *confinement);
// Adds the places that a recording writes, under its session directory and elsewhere.
void confinement_add_session(struct confinement *confinement, const char *directory);

// The user who ran sudo, or 0.
uid_t confine_invoker(void);
/*
 * Forks the broker, if the process has rights that an ordinary user's lacks. Sets *holder, if it is
 * given, to the process under which others can open the kept descriptors in /proc: the broker, or
 * else this one.
 */
struct error *confine_prepare(const struct confinement *confinement, pid_t *holder);
// Confines the process, if it has a broker. No thread, and no child that parses, may have started.
struct error *confine_enter(void);
// Both steps.
struct error *confine(const struct confinement *confinement);
/*
 * For a command that parses nothing and so stays as it is: creates or empties one file, by the
 * rules of places.h. It must have only one thread. The cause of a failure is in errno.
 */
FILE *confine_create_file(const char *path);
