// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Makes up for the time that events spent waiting for a counter, and keeps their times (see
 * libop/profile/event_times.h).
 *
 * The source reads the events now and then. Between two readings lies an interval, in which an
 * event that ran for a third of its time on some CPU has the weights of its samples there tripled.
 * So a phase with a rival, or a kind of core with fewer counters, scales nothing but itself.
 * Weights are final when they are stored, and every reader of a session gets the same ones.
 */
#pragma once

#include "libop/attribute/sink.h"
#include "libop/profile/event_times.h"
#include "libop/stream/record.h"

// Of one event on one CPU, since the last reading.
struct time_gain {
	uint32_t event, cpu;
	uint64_t enabled_ns; // for which it should have had a counter there
	uint64_t running_ns;
};

typedef VEC(struct time_gain) time_gain_vec;

struct event_on_cpu {
	uint64_t owed_ns;      // without a counter, and not yet made up for
	uint64_t throttled_ns; // when it was throttled, or 0
	double remainder;      // of the last scaled weight
	// Oldest first; the last one is kept.
	VEC(struct scaled_interval {
		uint64_t end_ns;
		double factor;
	}) intervals;
};

// A zeroed one has no events.
struct scaling {
	event_times_vec totals;	 // by event; the names are owned
	event_times_vec written; // as far as they are stored
	VEC(struct event_on_cpu) places;
	struct map place_of; // event and CPU, to a position in `places` plus 1
	VEC(struct unscaled_entry {
		size_t entry;
		uint64_t time_ns;
		uint32_t event;
	}) unscaled;
};

void scaling_deinit(struct scaling *scaling);
// Declares the event with the next index.
void scaling_add_event(struct scaling *scaling, const char *name, const struct metric *metric);
/*
 * Takes a reading that ends an interval at `time_ns`. With `is_last`, none may follow soon, so time
 * that is still owed is given up.
 */
void scaling_take_reading(struct scaling *scaling, const time_gain_vec *gains, uint64_t time_ns,
			  bool is_last);
// Takes a THROTTLE or UNTHROTTLE record.
void scaling_take_throttle(struct scaling *scaling, const struct record *record);

// The sink's entry at that position is a sample whose weight may have to be scaled.
static inline void scaling_add_sample(struct scaling *scaling, const struct record *record,
				      size_t entry)
{
	vec_push(&scaling->unscaled, {entry, record->time_ns, record->event->index});
}

/*
 * Scales those entries, which must not have moved, and adds entries for the times. No sample that
 * is yet to come is earlier than `time_ns`, which is `time_us` in the session.
 */
void scaling_write(struct scaling *scaling, struct sink *sink, uint64_t time_ns, uint64_t time_us);
