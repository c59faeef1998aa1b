// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A worker is a process that answers look-ups (see lookups.h), so that a file which crashes the
 * parser, or takes time or memory without end, costs only that process. Workers are forked by a
 * zygote: a child that is made early and has one thread, so that each starts small and with no
 * lock held. They have a session of their own, block the signals that others send, hold none of our
 * descriptors but the broker's, and end when we close their sockets, as by dying.
 */
#pragma once

#include "libop/image/guard.h"
#include "libop/image/lookups.h"

struct zygote {
	const struct debug_search *search; // as it is at the fork
	pid_t pid;
	int socket; // -1 if there is no process
};

// There may be none afterwards: a client of the library gets no children from us.
void zygote_start(struct zygote *zygote, const struct debug_search *search);
// Waits for it and its workers, which must have been stopped; their CPU time then counts as ours.
void zygote_stop(struct zygote *zygote);

/*
 * Returns the socket of a new worker, or -1. Closing that stops it. A `modest` one takes at most a
 * quarter of the machine's memory, and another three quarters.
 */
int worker_start(struct zygote *zygote, bool modest);
// It must have answered the last request. A failure shows at worker_receive.
void worker_send(int worker, const struct lookup_request *request, const int fds[LOOKUP_FDS]);

enum worker_state {
	WORKER_BUSY,
	WORKER_ANSWERED,
	WORKER_FAILED, // and is gone
	WORKER_UNBORN, // the fork failed
};

/*
 * Appends the next piece of the reply, once the socket is readable. For as long as a worker is
 * using the CPU, it sends an empty piece ten times a second.
 */
enum worker_state worker_receive(int worker, byte_vec *reply, enum parse_failure *failure);
