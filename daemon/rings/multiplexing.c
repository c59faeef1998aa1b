// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/multiplexing.h"

#include "libop/base/clock.h"

// The gains of all threads' descriptors of one event on one CPU.
struct place {
	const struct channel *channel; // NULL if the event is not open there
	uint64_t enabled_ns, running_ns;
};

enum { REFERENCE = EVENT_LIMIT };

typedef VEC(struct cpu_places { struct place of[EVENT_LIMIT + 1]; }) places_vec; // by ring

// Backwards, so that a thread's reference is read before its events and is never ahead of them.
static void read_places(struct counters *counters, places_vec *cpus)
{
	vec_extend(cpus, counters->rings.count);
	for (size_t i = counters->open.count; i--;) {
		struct open_counter *counter = &counters->open.at[i];
		const struct channel *channel = counter->channel;
		if (!channel->is_reference && !channel->needs_counter)
			continue;
		struct place *place =
			&cpus->at[counter->ring]
				 .of[channel->is_reference ? REFERENCE : channel->stream.index];
		struct count_reading gain = counter_read_gain(counter);
		place->channel = channel;
		place->enabled_ns += gain.enabled_ns;
		place->running_ns += gain.running_ns;
	}
}

/*
 * By how much an event fell behind a clock. The clock is read first, so the event may be ahead, by
 * at most what passed during the reading; it gives that back at the next one.
 */
static uint64_t shortfall(uint64_t clock_ns, uint64_t running_ns, uint64_t *head_start_ns,
			  uint64_t reading_ns)
{
	running_ns += *head_start_ns;
	*head_start_ns = MIN(running_ns - MIN(running_ns, clock_ns), reading_ns);
	return clock_ns - MIN(clock_ns, running_ns);
}

// Sets each place's enabled_ns to the time that the event's tasks spent on that CPU.
static void share_out(places_vec *cpus, uint32_t event, struct head_start *head_start,
		      uint64_t reading_ns)
{
	uint64_t running_ns = 0, reference_ns = 0;
	const struct place *read_first = NULL;
	bool has_reference = false;
	vec_each (cpu, cpus) {
		if (!cpu->of[event].channel)
			continue;
		read_first = &cpu->of[event];
		running_ns += cpu->of[event].running_ns;
		reference_ns += cpu->of[REFERENCE].running_ns;
		has_reference |= cpu->of[REFERENCE].channel != NULL;
	}
	if (!read_first || read_first->channel->whole_cpu)
		return;
	uint64_t lacked_ns = shortfall(read_first->enabled_ns, running_ns,
				       &head_start->on_enabled_ns, reading_ns);
	uint64_t behind_ns =
		shortfall(reference_ns, running_ns, &head_start->on_reference_ns, reading_ns);
	/*
	 * Before Linux 6.2, software events have a context of their own, whose clock runs on while
	 * an ending task's hardware events are freed. So a small gap needs both clocks to show it.
	 */
	bool waited = lacked_ns > running_ns / 100;
	if (has_reference)
		waited = behind_ns > running_ns / (waited ? 100 : 4);
	vec_each (cpu, cpus) {
		struct place *place = &cpu->of[event];
		double share = running_ns ? (double)place->running_ns / (double)running_ns
					  : place == read_first;
		place->enabled_ns = place->running_ns;
		if (waited && has_reference)
			place->enabled_ns = cpu->of[REFERENCE].running_ns;
		else if (waited)
			place->enabled_ns += (uint64_t)((double)lacked_ns * share);
	}
}

void multiplexing_read(struct multiplexing *multiplexing, struct counters *counters,
		       time_gain_vec *ret)
{
	bool any = false;
	vec_each (channel, &counters->channels)
		any |= channel->needs_counter;
	if (!any)
		return;
	autovec places_vec cpus = {0};
	uint64_t start_ns = monotonic_ns();
	read_places(counters, &cpus);
	uint64_t reading_ns = (monotonic_ns() - start_ns) * cpus.count;
	for (uint32_t event = 0; event < EVENT_LIMIT; event++) {
		share_out(&cpus, event, &multiplexing->head_starts[event], reading_ns);
		for (size_t ring = 0; ring < cpus.count; ring++) {
			const struct place *place = &cpus.at[ring].of[event];
			if (place->channel)
				vec_push(ret, {event, counters->rings.at[ring].cpu,
					       place->enabled_ns, place->running_ns});
		}
	}
}
