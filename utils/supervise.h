// SPDX-License-Identifier: GPL-2.0-or-later
/* Runs a recording until its command ends or the user stops it. */
#pragma once

#include "daemon/workload.h"

struct supervised {
	int fd;				  // `step` is called when this can be read,
	int (*timeout_ms)(void *context); // and after this long, if it is given
	struct error *(*step)(void *context);
	char *(*progress)(void *context); // NULL for no status line
	void *context;
	pid_t process; // without a command: the one that is profiled, if any
};

// Blocks the signals that end a recording, and returns a descriptor that reads them.
int supervise_take_signals(void);
// `workload` has no pid if there is no command. After a failure the command may still be running.
struct error *supervise(const struct supervised *job, struct workload *workload, int signals);
// Says how the command ended, and on a terminal what the session holds.
void supervise_tell_outcome(const struct workload *workload, const char *directory);
void supervise_tell_start(void);
