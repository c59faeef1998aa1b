// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Job control on a command's behalf. A shell waits for us and not for the command, so we stop when
 * it stops.
 *
 * The command starts in our process group. If we lead that group, the command alone would have led
 * it, and a setpgid(0, 0) as in timeout(1) or a shell would have changed nothing. Under us that
 * call takes it out of the job. It then *stands apart*: its group gets the signals and the terminal
 * that ours is given.
 */
#pragma once

#include "daemon/command/workload.h"

struct job_control {
	struct workload *workload;
	int terminal;	 // the controlling one, or -1
	bool leads;	 // our process group
	bool is_piped;	 // to other members of that group, who may need the terminal too
	pid_t successor; // the group that we gave the terminal to, or 0
};

void job_control_init(struct job_control *control, struct workload *workload);
void job_control_deinit(struct job_control *control);

// Whether the terminal is with our group or the command's.
bool job_control_is_in_front(const struct job_control *control);
bool job_control_stands_apart(const struct job_control *control);
// Gives the terminal to a command that stands apart. No event tells of that, so call it often.
void job_control_follow(struct job_control *control);
// The command has ended, and its group may still have the terminal from us.
void job_control_take_terminal_back(struct job_control *control);
// The command has stopped by that signal. Returns when we run again. All signals must be blocked.
void job_control_stop(struct job_control *control, int number);

// Has a signal that is blocked take its default action on us.
void raise_by_default(int number);
