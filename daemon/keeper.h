// SPDX-License-Identifier: GPL-2.0-or-later
/* Looks after the closed parts of the daemon's session, on a thread of its own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "libop/profile/session.h"

struct keeper {
	const struct session *session;
	uint64_t keep_us, compact_after_us; // 0 for never
	pthread_t thread;
	bool running;
	atomic_bool hurry;
	string_vec refused; // parts that could not be compacted
	string_vec news;    // for the log; read it only while the keeper is not running
};

void keeper_deinit(struct keeper *keeper);
// Begins a round, unless one is under way: ends parts that were cut off, compacts and deletes.
void keeper_start(struct keeper *keeper);
// Whether no round is under way. With `wait`, it cuts a round short and waits for that.
bool keeper_is_idle(struct keeper *keeper, bool wait);
