// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/scaling.h"

#include "libop/base/clock.h"

#define LONGEST_TICK_NS (10 * NS_PER_MS) // at HZ=100
// Events rotate by one at each tick, so with a few dozen of them a turn comes within this time.
#define LONGEST_WAIT_NS (30 * LONGEST_TICK_NS)

enum { LARGEST_FACTOR = 50 }; // beyond it, one stray sample would outweigh a whole profile

void scaling_deinit(struct scaling *scaling)
{
	vec_each (times, &scaling->totals)
		free((char *)times->name);
	vec_each (place, &scaling->places)
		vec_free(&place->intervals);
	vec_free(&scaling->totals);
	vec_free(&scaling->written);
	vec_free(&scaling->places);
	vec_free(&scaling->unscaled);
	map_free(&scaling->place_of);
}

void scaling_add_event(struct scaling *scaling, const char *name, const struct metric *metric)
{
	vec_push(&scaling->totals,
		 {.name = xstrdup(name), .count = metric->count, .unit_mask = metric->unit_mask});
	vec_extend(&scaling->written, scaling->totals.count);
}

static struct event_on_cpu *place_of(struct scaling *scaling, uint32_t event, uint32_t cpu)
{
	size_t position = map_get(&scaling->place_of, map_key(event, cpu));
	if (!position) {
		position = scaling->places.count + 1;
		vec_extend(&scaling->places, position);
		map_put(&scaling->place_of, map_key(event, cpu), position);
	}
	return &scaling->places.at[position - 1];
}

void scaling_take_reading(struct scaling *scaling, const time_gain_vec *gains, uint64_t time_ns,
			  bool is_last)
{
	vec_each (gain, gains) {
		struct event_on_cpu *place = place_of(scaling, gain->event, gain->cpu);
		uint64_t *ns = scaling->totals.at[gain->event].ns;
		place->owed_ns += gain->enabled_ns - MIN(gain->enabled_ns, gain->running_ns);
		uint64_t scaled_ns = MIN(place->owed_ns, gain->running_ns * (LARGEST_FACTOR - 1));
		vec_push(&place->intervals,
			 {time_ns, 1 + (double)scaled_ns / (double)MAX(gain->running_ns, 1)});
		ns[TIME_RUNNING] += gain->running_ns;
		ns[TIME_SCALED] += scaled_ns;
		place->owed_ns -= scaled_ns;
		// An interval that was too short for a turn is made up for by the next.
		if (is_last || place->owed_ns > LONGEST_WAIT_NS) {
			ns[TIME_UNSCALED] += place->owed_ns;
			place->owed_ns = 0;
		}
	}
}

/*
 * The kernel lifts a throttle at its next tick or, if the task has left the CPU by then, when that
 * comes back. A task that ends meanwhile never gets an UNTHROTTLE.
 */
void scaling_take_throttle(struct scaling *scaling, const struct record *record)
{
	if (record->event->silent || record->event->index >= scaling->totals.count)
		return;
	struct event_on_cpu *place = place_of(scaling, record->event->index, record->cpu);
	uint64_t *total_ns = &scaling->totals.at[record->event->index].ns[TIME_THROTTLED];
	bool begins = record->type == PERF_RECORD_THROTTLE;
	if (place->throttled_ns)
		*total_ns += MIN(record->time_ns - place->throttled_ns, LONGEST_TICK_NS);
	*total_ns += begins; // so that it shows even if its end does not
	place->throttled_ns = begins ? record->time_ns : 0;
}

static void drop_intervals_before(struct event_on_cpu *place, uint64_t time_ns)
{
	size_t over = 0;
	while (over + 1 < place->intervals.count && place->intervals.at[over].end_ns < time_ns)
		over++;
	if (!over)
		return;
	place->intervals.count -= over;
	memmove(place->intervals.at, place->intervals.at + over,
		place->intervals.count * vec_item_size(&place->intervals));
}

static void scale_entries(struct scaling *scaling, entry_vec *entries)
{
	vec_each (sample, &scaling->unscaled) {
		if (!scaling->totals.at[sample->event].ns[TIME_SCALED])
			continue;
		struct entry *entry = &entries->at[sample->entry];
		struct event_on_cpu *place = place_of(scaling, sample->event, entry->cpu - 1);
		drop_intervals_before(place, sample->time_ns);
		if (!place->intervals.count)
			continue;
		double more = (double)entry->weight * (place->intervals.at->factor - 1) +
			      place->remainder;
		entry->weight += (uint64_t)more;
		place->remainder = more - (double)(uint64_t)more;
	}
	scaling->unscaled.count = 0;
}

static void write_times(const struct event_times *total, struct event_times *written,
			struct sink *sink, uint64_t time_us)
{
	struct metric metric = {
		.count = total->count, .unit_mask = total->unit_mask, .flags = METRIC_COUNTER};
	for (enum event_time kind = 0; kind < EVENT_TIMES; kind++) {
		uint64_t ns = total->ns[kind] - written->ns[kind];
		if (!ns)
			continue;
		uint32_t id = sink_metric(sink, event_time_names[kind], total->name, metric);
		uint32_t shape = sink_shape(sink, 0, id, 0);
		vec_push(&sink->entries,
			 {.time_us = time_us, .count = ns, .weight = ns, .shape = shape});
		written->ns[kind] += ns;
	}
}

void scaling_write(struct scaling *scaling, struct sink *sink, uint64_t time_ns, uint64_t time_us)
{
	scale_entries(scaling, &sink->entries);
	vec_each (place, &scaling->places)
		drop_intervals_before(place, time_ns);
	for (size_t i = 0; i < scaling->totals.count; i++)
		write_times(&scaling->totals.at[i], &scaling->written.at[i], sink, time_us);
}
