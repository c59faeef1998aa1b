// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * For how long an event sampled, and for how long it should have but did not. Where there are more
 * events than counters, the kernel lets them take turns (multiplexing); the weights of their
 * samples are then scaled up before they are stored. Where interrupts come too fast, it stops the
 * event until its next tick (throttling); nothing makes up for that.
 *
 * A session has each of these times as a counter, whose description names the event.
 */
#pragma once

#include "libop/profile/profile.h"

enum event_time {
	TIME_RUNNING,	// on a counter
	TIME_SCALED,	// without one; the weights of nearby samples make up for it
	TIME_UNSCALED,	// without one, and for so long that no samples can stand for it
	TIME_THROTTLED, // an upper bound: the task may have been off its CPU for some of it
	EVENT_TIMES
};

extern const char *const event_time_names[EVENT_TIMES];

struct event_times {
	const char *name;	   // see event_times_name
	uint64_t count, unit_mask; // as in the event's metrics
	uint64_t ns[EVENT_TIMES];
	bool scaled_elsewhere; // the session has scaled weights of it, if perhaps at other times
};

typedef VEC(struct event_times) event_times_vec;

// The event whose times hold for a metric: the metric's own name, or that of an IBS PMU.
const char *event_times_name(const char *metric_name);
void event_times_add(struct event_times *to, const struct event_times *from);

// The share of its time for which the event had a counter; 100 if it needs none.
double event_times_running_percent(const struct event_times *times);
// Whether it was without a counter for long enough to matter, which makes its weights estimates.
bool event_times_took_turns(const struct event_times *times);
bool event_times_never_ran(const struct event_times *times);

// A few words to put beside the event's figures, or NULL if there is nothing to say.
char *event_times_mark(const struct event_times *times);
// Adds the sentences that give the causes, and what to do about them.
void event_times_explain(const event_times_vec *events, string_vec *notes);
