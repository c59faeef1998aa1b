// SPDX-License-Identifier: GPL-2.0-or-later
/* The command that is profiled. It waits between fork and exec until its events are open. */
#pragma once

#include <pwd.h>

#include "libop/base/error.h"
#include "libop/base/vec.h"

struct workload {
	pid_t pid;   // 0 once it has been waited for
	int control; // a socket to it, until it has called exec
	const char *program;
	int status; // as from waitpid
};

/*
 * Call before threads start, or limits or signals change. `environment` has the agent's settings,
 * or is NULL; a 32-bit command does not get them. With `user`, it runs as that user.
 */
struct error *workload_fork(struct workload *workload, char *const *arguments,
			    const string_vec *environment, const struct passwd *user);
// Lets it call exec, and says whether that worked.
struct error *workload_release(struct workload *workload);
// The file that a command's name stands for, or NULL with the cause in errno.
char *workload_find(const char *program);
// That it could not be run, with a remedy if there is one.
struct error *workload_failure(const char *program, int cause);
// Ends it if it was never released.
void workload_abandon(struct workload *workload);
// Whether it has ended.
bool workload_reap(struct workload *workload, bool wait);
// Its status as a shell would give it.
int workload_exit_code(const struct workload *workload);
