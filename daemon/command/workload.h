// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The command that is profiled. It waits between fork and exec until its events are open, and then
 * starts with the signal dispositions, mask, limits and descriptors that we were started with.
 */
#pragma once

#include <pwd.h>

#include "daemon/command/witness.h"
#include "libop/base/vec.h"

// Of our process group. There is one outside only if we lead the group.
enum { INSIDE, OUTSIDE, WITNESSES };

struct workload {
	// Set these two, and zero the rest, before workload_fork.
	const char *name; // as the user wrote it
	bool is_witnessed;

	pid_t pid;   // 0 once it has been waited for
	int control; // a socket to it, until it has called exec
	bool has_started;
	bool was_forestalled; // a signal ended it before it could start
	const char *program;
	int status; // as from waitpid
	struct witness witnesses[WITNESSES];
};

/*
 * Call before threads start, or limits or signals change. `environment` has the agent's settings,
 * or is NULL. With `user`, it runs as that user.
 */
struct error *workload_fork(struct workload *workload, char *const *arguments,
			    const string_vec *environment, const struct passwd *user);
// In a child of root's: takes on the user's ids and variables. False with errno set if it cannot.
bool workload_become(const struct passwd *user);
// Ends the witnesses, and a command that never started. One that did is left alone.
void workload_deinit(struct workload *workload);
// Lets it call exec, and says whether that worked.
struct error *workload_release(struct workload *workload);
// Whether it has started, and has not been reaped.
bool workload_is_running(const struct workload *workload);
// The file that a command's name stands for, or NULL with the cause in errno.
char *workload_find(const char *program);
// That it could not be run, with a remedy if there is one.
struct error *workload_failure(const char *program, int cause);
// Whether it has ended.
bool workload_reap(struct workload *workload, bool wait);
// Its status as a shell would give it.
int workload_exit_code(const struct workload *workload);
