// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Writes what the daemon's session gained in each interval as a pprof file, on a thread of its own.
 * It only reads the session, and its failures are news for the log and no more.
 */
#pragma once

#include "libop/attribute/namer.h"
#include "libop/profile/session.h"

#define PUBLISHER_DIRECTORY "pprof" // in the session directory

struct publisher {
	const struct session *session;
	struct namer *namer;
	uint64_t interval_us; // 0 for no files; intervals begin at its multiples
	uint64_t most_files;
	uint64_t next_us; // where the next file begins

	pthread_t thread;
	bool running;
	// These are the thread's while it is running.
	struct time_range covered, read;
	char *failure; // of the last file, so that the log has it once
	string_vec news;
};

void publisher_deinit(struct publisher *publisher);
bool publisher_is_idle(struct publisher *publisher);
// Begins a file if one is due. The session must hold every sample from before that time.
void publisher_advance(struct publisher *publisher, uint64_t written_us);
// Writes all that is left in a session that ended at that time, and waits for that.
void publisher_finish(struct publisher *publisher, uint64_t end_us);
