// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A witness is an idle child process that reports every signal it gets. The kernel does not say
 * whether a signal was sent to one process or to many; but nobody addresses a witness, so a signal
 * that reaches both it and us went to a whole process group or cgroup, and has reached the command
 * too. It also wakes us when we have stopped along with the command, and that one runs again.
 *
 * It is a program of its own, so that `pkill operf` and `pidof operf` do not find it. Its arguments
 * are the command's, so that a `pkill -f` that finds both us and the command does. It holds no
 * descriptor but its socket, and ends when that is closed.
 */
#pragma once

#include <sys/signalfd.h>

#include "libop/base/error.h"

#define WITNESS_NAME "oplens-witness"

struct witness {
	pid_t pid;  // 0 if there is none
	int socket; // readable when it has a report
};

/*
 * A request is a pid_t. To 0 the witness answers with its pending signals, and then with a report
 * of signal 0. Any other is a process to watch until the next request.
 */
enum { WITNESS_SYNC };

// It joins our process group, or else has one of its own. Call this before any thread starts.
struct error *witness_start(struct witness *witness, char *const *command, bool in_our_group);
// Accepts one that was never started.
void witness_stop(struct witness *witness);
void witness_request(const struct witness *witness, pid_t request);
// False if no report came in that time. A witness that has died is stopped.
bool witness_read(struct witness *witness, int timeout_ms, struct signalfd_siginfo *ret);

// The letter that /proc shows for the first of a process's threads that lives, or 0 if none does.
char process_state(pid_t pid);
