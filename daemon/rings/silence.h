// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Says why an event has given no samples although its target used the CPU. The event's own count
 * tells a source that does not work from an event that is rare: the former passes its period with
 * no sample, or counts nothing of what every program does.
 */
#pragma once

#include "daemon/rings/counters.h"
#include "libop/attribute/recorder.h"

// The first two are borrowed, and the rest starts as zeros.
struct silence {
	const struct counters *counters;
	const event_vec *events;
	struct event_state {
		bool has_sample;	    // the kernel has sent a sample,
		bool is_kept;		    // and one that was wanted
		bool is_explained;	    // there is a note of it
		uint64_t count, running_ns; // at the last reading, of all its descriptors
		uint64_t largest_count;	    // of one of them
	} states[EVENT_LIMIT];		    // by event
	uint64_t forks;
	uint64_t busy_ns; // the CPU time of the target; for the whole system, the time that passed
};

static inline void silence_take(struct silence *silence, const struct record *record, bool is_kept)
{
	silence->forks += record->type == PERF_RECORD_FORK;
	if (record->type != PERF_RECORD_SAMPLE || record->event->silent)
		return;
	silence->states[record->event->index].has_sample = true;
	silence->states[record->event->index].is_kept |= is_kept;
}

/*
 * Reads the counts of the events that have no samples yet. True if there may be something to say.
 * Before the end, that is only of a source that does not work, and once of each.
 */
bool silence_read(struct silence *silence, bool is_end);
// Says it, as notes and as news. Call once all records from before that reading have been taken.
void silence_explain(struct silence *silence, bool is_end, struct recorder *recorder);
