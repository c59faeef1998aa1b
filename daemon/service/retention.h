// SPDX-License-Identifier: GPL-2.0-or-later
/* Looks after the closed parts of the daemon's session, on a thread of its own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "libop/profile/session.h"

struct retention {
	uint64_t keep_us, compact_after_us; // 0 for never
	pthread_t thread;
	bool running;
	atomic_bool hurry;
	// These are the thread's while it is running, so the session may change meanwhile.
	int directory;
	struct ownership ownership;
	string_vec parts;   // those that the daemon is not writing
	string_vec refused; // parts that could not be compacted
	string_vec news;    // for the log
};

// Cuts a round short, and waits for that.
void retention_deinit(struct retention *retention);
// Begins a round, unless one is under way: ends parts that were cut off, compacts and deletes.
void retention_start(struct retention *retention, const struct session *session);
bool retention_is_idle(struct retention *retention);
