// SPDX-License-Identifier: GPL-2.0-or-later
/* Turns ordered records, from any source, into the entries of a session. */
#pragma once

#include "libop/attribute/context.h"
#include "libop/attribute/ibs_log.h"
#include "libop/attribute/ibs_unit.h"
#include "libop/attribute/objects.h"
#include "libop/attribute/scaling.h"
#include "libop/attribute/schedule.h"

enum counter {
	COUNT_SAMPLES,
	COUNT_LOST,
	COUNT_THROTTLED,
	COUNT_MALFORMED,
	COUNT_GUESSED,
	COUNT_SKIDDED,
	COUNT_INVALID,
	COUNT_PAUSED_MS,
	COUNT_UNSTORED,
	COUNT_LATE_CPU_MS,
	COUNTERS
};

struct recorder_options {
	bool live; // the records come from this machine, now
	const struct debug_search *search;
	const struct search_paths *paths;
};

// An event as the recorder is told of it.
struct event_declaration {
	const char *name, *description;
	struct metric metric;
	enum sample_unit unit;
	struct ibs_cpu cpu;
	struct ibs_set asked;
	bool shown_if_sampled; // otherwise it is shown by default even without samples
	bool secondary;	       // it is shown only when asked for
	bool decoded;	       // the access that each sample waited for is to be worked out
	bool has_addresses;    // of data, in some of its samples
};

struct recorded_event {
	uint32_t metric, shape;
	bool shown, decoded;
	struct ibs_unit *ibs; // NULL for any other event
};

struct recorder {
	struct sink sink;
	struct tasks tasks;
	struct context_builder contexts;
	VEC(struct recorded_event) events; // by the index of a stream_event
	struct schedule *schedule;	   // owned; NULL unless scheduling is recorded
	struct objects *objects;	   // owned; NULL unless some event has addresses
	string_vec only_images; // if any, samples count only in these programs and libraries
	struct ibs_logs logs;
	struct scaling scaling;
	struct map access_shapes; // a shape, to the same with the metrics of a memory access
	uint64_t time_ns;	  // of the latest record
	uint64_t paused_ns; // the time up to which a pause has been counted; 0 if there is none
	uint64_t counts[COUNTERS], counts_written[COUNTERS];
	uint32_t counter_shapes[COUNTERS];
	uint64_t lost_in_rings, lost_by_records; // as far as they are counted; as LOST records say
	VEC(size_t) nameless; // unwritten entries of processes whose program is not mapped yet
};

// Borrows the session and what the options point to.
struct error *recorder_create(struct session *session, const struct recorder_options *options,
			      struct recorder **ret);
void recorder_destroy(struct recorder *recorder);
// Declares the event with the next index.
void recorder_add_event(struct recorder *recorder, const struct event_declaration *event);
// Takes the next record; a record_fn.
void recorder_take(void *recorder, const struct record *record);
void recorder_lose(struct recorder *recorder, uint64_t records);
// The kernel tells of a loss only along with the next record; this is its count so far.
void recorder_settle_losses(struct recorder *recorder, uint64_t lost_in_rings);
// Takes what the events' times have gained up to now; see scaling_take_reading.
void recorder_take_times(struct recorder *recorder, const time_gain_vec *gains, bool is_last);
// Writes what is new; names follow shortly. After a failure it may be called again.
struct error *recorder_flush(struct recorder *recorder);
// The same, but also during a pause, and while the session is being removed.
struct error *recorder_flush_now(struct recorder *recorder);
// The same, and ends the part, if there is one.
struct error *recorder_end_part(struct recorder *recorder);
// Reserves room for the next flush. An error says why there is none.
struct error *recorder_reserve(struct recorder *recorder);
/*
 * Begins or ends a pause for lack of room. What was taken in before is written. Meanwhile processes
 * are still followed, but samples are only counted, as is the time.
 */
struct error *recorder_set_paused(struct recorder *recorder, bool paused);
// Writes everything, names included, and ends the part.
struct error *recorder_finish(struct recorder *recorder);
