// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Writes what the daemon's session gained in each interval as a pprof file, on a thread of its own.
 * It only reads the session, and its failures are news for the log and no more.
 */
#pragma once

#include "libop/attribute/symbolizer.h"
#include "libop/profile/session.h"

#define PUBLISHER_DIRECTORY "pprof" // in the session directory

// A file to write. It has its parts open, so the session may be saved or erased meanwhile.
struct publication {
	struct time_range covered, read;
	uint64_t names; // it waits until the symbolizer has finished this many submissions
	int top;	// the session directory
	VEC(int) parts;
};

struct publisher {
	const struct session *session;
	struct symbolizer *symbolizer;
	uint64_t interval_us; // 0 for no files; intervals begin at its multiples
	uint64_t most_files;
	uint64_t next_us;	       // where the next file begins
	VEC(struct publication) queue; // those that are not begun yet
	uint64_t queued, finished;     // how many, so far

	pthread_t thread;
	bool running;
	// These are the thread's while it is running.
	struct publication current;
	char *failure; // of the last file, so that the log has it once
	string_vec news;
};

void publisher_deinit(struct publisher *publisher);
// Begins the next file if its names are written, and returns whether none is under way.
bool publisher_step(struct publisher *publisher);
// Queues a file if one is due. The session must hold every sample from before that time.
void publisher_advance(struct publisher *publisher, uint64_t written_us);
// Queues all that is left in a session that ended at that time.
void publisher_end_session(struct publisher *publisher, uint64_t end_us);
// Writes the queued files, and waits for that. The symbolizer must be idle.
void publisher_finish(struct publisher *publisher);
