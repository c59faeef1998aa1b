// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The supervisor runs a recording or a count until it is over. Without a command, that is when the
 * user sends a signal. With one, it is when the command ends or the user detaches, and meanwhile we
 * stand in for the command toward whoever started us: see relay.h, job_control.h and descriptors.h.
 * It never ends the command, and goes on standing in for it after a recording has failed.
 */
#pragma once

#include "daemon/command/workload.h"

struct supervisor;

struct supervised {
	int fd;				  // `step` is called when this can be read,
	int (*timeout_ms)(void *context); // and after this long at the latest, if it is given
	struct error *(*step)(void *context);
	char *(*progress)(void *context); // NULL for no status line
	const bool *is_done;		  // `step` sets it to end early; may be NULL
	void *context;
	pid_t process; // without a command: the one that is profiled, if any
};

/*
 * Takes over our signals. Call it straight after workload_fork, before any thread starts and while
 * /dev/tty and /proc/self can be opened. It borrows the workload, which has no pid if there is no
 * command.
 */
struct supervisor *supervisor_create(struct workload *workload);
/*
 * Call last of all: it waits for a command that still runs, unless the user has detached. Returns
 * our exit status, which is `failure` if that is not 0, or else the command's. If the command died
 * of a signal from the keyboard, so do we. Accepts NULL.
 */
int supervisor_finish(struct supervisor *supervisor, int failure);

// Lets the command run, if there is one. We let go of its descriptors.
struct error *supervisor_release(struct supervisor *supervisor);
// Returns when the job is over or has failed. The command may still be running.
struct error *supervisor_run(struct supervisor *supervisor, const struct supervised *job);
// Reports an error, and that the command runs on, if it does. Returns whether there was one.
bool supervisor_report(const struct supervisor *supervisor, struct error *error);

void supervise_tell_start(void);
// Says how the command ended, and on a terminal what the session holds.
void supervise_tell_outcome(const struct workload *workload, const char *directory);
// Does what --detach asks for, and exits.
_Noreturn void supervise_detach(const char *pid);
