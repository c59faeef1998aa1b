// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The relay makes signals behave as if the command ran in our place. A signal that was sent to us
 * alone is passed on to it; one that a witness got too has reached it already; one that it sent to
 * its parent goes to ours. The relay has a thread of its own, so neither a slow disk nor a failed
 * recording holds a signal up.
 *
 * The one message that is meant for us is the request to detach. It is a SIGURG with a value that
 * only relay_ask_to_detach gives it, so every signal stays the command's.
 */
#pragma once

#include "utils/job_control.h"

struct relay;

struct relay_news {
	bool has_ended; // the command has, and can be reaped
	bool is_asked_to_detach;
	int request;	     // the last SIGINT or SIGTERM that the command got, or 0,
	uint64_t request_ns; // and when
};

// Blocks our signals, which wait until the relay starts. Call it before any thread starts.
struct relay *relay_create(struct job_control *control);
// Signals stay blocked. Accepts NULL.
void relay_destroy(struct relay *relay);
struct error *relay_start(struct relay *relay);
// Readable when there is news.
int relay_fd(const struct relay *relay);
struct relay_news relay_news(struct relay *relay);
// Lets whoever asked to detach know that the results are whole.
void relay_confirm_detached(struct relay *relay);

// Asks the relay of another operf or ocount, and waits until it confirms or ends.
struct error *relay_ask_to_detach(pid_t pid);
