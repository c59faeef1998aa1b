// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The open perf events of a count: a meter for each event in each place, a CPU or a task.
 *
 * On a hybrid CPU a task's meter has a counter for each kind of core. The kernel calls each enabled
 * whenever the task runs, so time on another kind looks like time without a counter. To tell the
 * two apart, each task also has a clock for each kind: a meter of idle events, one on each of its
 * CPUs.
 */
#pragma once

#include "libop/event/counting.h"

enum scope { SCOPE_COMMAND, SCOPE_SYSTEM, SCOPE_CPUS, SCOPE_PROCESSES, SCOPE_THREADS };

struct meter_counter {
	int fd;
	const char *core_pmu;	   // as in its encoding
	struct count_reading seen; // since the start
	struct count_reading gain; // between the last two reads
};

struct meter {
	VEC(struct meter_counter) counters; // none if the place cannot count it
};

struct meters {
	const struct machine *machine;
	const event_vec *events;
	enum scope scope;
	id_vec places;	       // ascending
	VEC(struct meter) all; // by place, then by event; the place's clocks come after its events
	size_t clocks;	       // how many each place has
};

static inline bool meters_are_by_cpu(const struct meters *meters)
{
	return meters->scope == SCOPE_SYSTEM || meters->scope == SCOPE_CPUS;
}

/*
 * Opens prepared events, which it borrows, disabled; those of a command start at its exec. `ids`
 * are CPUs, processes, threads, or the command alone. Threads and processes that start later count
 * with the task that made them, except in SCOPE_THREADS. On failure the caller still closes it.
 */
struct error *meters_open(struct meters *meters, const struct machine *machine,
			  const event_vec *events, enum scope scope, const id_vec *ids,
			  string_vec *notes);
void meters_close(struct meters *meters);
void meters_enable(const struct meters *meters, bool enable);
struct error *meters_read(struct meters *meters);

struct estimate {
	uint64_t counted;
	uint64_t scaled;	    // to the time that the event waited for a counter
	double percent;		    // of all the time, that in which it was counted
	double percent_of_possible; // the same, without the time on kinds of core that lack it
	bool is_known;
};

// The gain of an event in `count` places, from the one at position `first`.
struct estimate meters_estimate(const struct meters *meters, size_t event, size_t first,
				size_t count);
