// SPDX-License-Identifier: GPL-2.0-or-later
/* Turns ordered records, from any source, into the entries of a session. */
#pragma once

#include "libop/attribute/context.h"
#include "libop/attribute/tasks.h"

enum counter {
	COUNT_SAMPLES,
	COUNT_LOST,
	COUNT_THROTTLED,
	COUNT_MALFORMED,
	COUNT_GUESSED,
	COUNTERS
};

struct recorder_options {
	bool live; // the records come from this machine, now
	const struct debug_search *search;
	const struct search_paths *paths;
};

struct recorder {
	struct sink sink;
	struct tasks tasks;
	struct context_builder contexts;
	id_vec event_shapes; // by the index of a stream_event
	uint64_t time_ns;    // of the latest record
	uint64_t counts[COUNTERS], counts_written[COUNTERS];
	uint32_t counter_shapes[COUNTERS];
	VEC(size_t) nameless; // unwritten entries of processes whose program is not mapped yet
};

// Borrows the session and what the options point to.
struct error *recorder_create(struct session *session, const struct recorder_options *options,
			      struct recorder **ret);
void recorder_destroy(struct recorder *recorder);
// Declares the event with the next index.
void recorder_add_event(struct recorder *recorder, const char *name, const char *description,
			struct metric metric);
// Takes the next record; a record_fn.
void recorder_take(void *recorder, const struct record *record);
void recorder_lose(struct recorder *recorder, uint64_t records);
// Writes what is new; names follow shortly. After a failure it may be called again.
struct error *recorder_flush(struct recorder *recorder);
// Writes everything, names included, and ends the part.
struct error *recorder_finish(struct recorder *recorder);
