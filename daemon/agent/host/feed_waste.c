// SPDX-License-Identifier: GPL-2.0-or-later
/* Sets the agent watching for wasted accesses, and makes records of what it observes. */
#include <errno.h>

#include "daemon/agent/host/feed.h"

enum { BUSY_SAMPLES = 20 };

struct error *feed_check_watchpoints(void)
{
	autoclose int fd = watchpoint_open(0);
	return fd >= 0 ? NULL
		       : error_append(
				 error_os(errno, "set a hardware watchpoint"),
				 "; %s. 'operf --exact --redundancy' needs none",
				 errno == ENOSPC
					 ? "a debugger or another profiler has all four"
					 : "this machine or kernel (before Linux 5.13) offers none");
}

void feed_start_watching(struct feed *feed, const struct waste_options *options,
			 uint32_t frequency_hz, bool has_pmu)
{
	struct agent_watching *shared = &feed->header->watching;
	shared->kinds = options->kinds;
	shared->period_ns = NS_PER_S / frequency_hz;
	shared->tolerance = options->tolerance;
	cleanup(machine_deinit) struct machine machine = {0};
	if (has_pmu)
		machine_init_here(&machine);
	struct clocks *clocks = clocks_create(has_pmu ? &machine : NULL, shared->period_ns);
	feed->watchpoints = watchpoints_create(shared, clocks);
	recorder_follow_waste(feed->recorder, options);
	recorder_add_fact(feed->recorder, FACT_WASTE_SOURCE,
			  clocks_count_instructions(clocks) ? "instructions" : "timer");
}

// On its own, the event is the timer, which samples at the rate that the clocks should tick.
static bool was_busy(const struct recorder *recorder)
{
	return recorder_event_times(recorder)->count == 1 &&
	       recorder_count(recorder, COUNT_SAMPLES) >= BUSY_SAMPLES;
}

char *feed_watching_trouble(struct feed *feed)
{
	autostrings string_vec notes = {0};
	uint32_t strangers = feed->header->strangers;
	if (strangers)
		strings_add(
			&notes,
			"The agent stepped aside in %u forked process%s in another PID or time namespace, or without /proc.",
			strangers, strangers == 1 ? "" : "es");
	if (feed->watchpoints)
		watchpoints_finish(feed->watchpoints, was_busy(feed->recorder), &notes);
	return notes.count ? strings_join(&notes, " ") : NULL;
}

void feed_observe(struct feed *feed, uint32_t slot, const struct agent_record *record, size_t size)
{
	struct agent_observation seen;
	struct cursor rest = cursor_over(record->frames, size - sizeof(*record));
	const uint8_t *bytes = cursor_take(&rest, 1, sizeof(seen));
	if (!bytes)
		return;
	memcpy(&seen, bytes, sizeof(seen));
	struct user_stack stack = {.copy = rest.at,
				   .copy_size = cursor_left(&rest),
				   .copy_end = cursor_left(&rest) == AGENT_MOST_STACK ? COPY_FULL
										      : COPY_SHORT,
				   .arch = &arch_native,
				   .registers.known = (1U << ARCH_REGISTERS) - 1};
	memcpy(stack.registers.value, seen.registers, sizeof(seen.registers));
	struct observation observation = {.watch = map_key(slot, seen.watch % AGENT_WATCHES),
					  .instruction = seen.instruction,
					  .address = record->address,
					  .weight = record->length,
					  .kind = seen.kind,
					  .finding = seen.finding,
					  .is_frame_slot = seen.is_frame_slot,
					  .stack = &stack};
	recorder_take(feed->recorder, &(struct record){.type = RECORD_OBSERVATION,
						       .time_ns = record->time_ns,
						       .pid = feed->header->slots[slot].pid,
						       .tid = seen.tid,
						       .observation = observation});
}
