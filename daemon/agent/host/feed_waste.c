// SPDX-License-Identifier: GPL-2.0-or-later
/* The agent's observations of watched bytes, as entries. */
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

void feed_start_watching(struct feed *feed, struct recorder *recorder,
			 const struct waste_options *options, uint32_t frequency_hz, bool has_pmu)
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
	feed->recorder = recorder;
	waste_declare(&recorder->sink, options, true, &feed->waste);
	profile_add_fact(&recorder->sink.profile, FACT_WASTE_SOURCE,
			 clocks_count_instructions(clocks) ? "instructions" : "timer");
}

// On its own, the event is the timer, which samples at the rate that the clocks should tick.
static bool was_busy(const struct recorder *recorder)
{
	return recorder->events.count == 1 && recorder->counts[COUNT_SAMPLES] >= BUSY_SAMPLES;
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

void feed_forget_watches(struct feed *feed)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&feed->firsts, slot));) {
		struct held_context *held = slot->pointer;
		held_context_release(held);
		vec_free(&held->frames);
		free(held);
	}
	map_free(&feed->firsts);
}

// The registers are those after the instruction, which takes the place of the innermost frame.
static enum walk_end unwind(struct feed *feed, const address_space *space,
			    const struct agent_observation *seen, struct cursor stack)
{
	struct walk_input input = {.arch = &arch_64,
				   .registers.known = (1U << ARCH_REGISTERS) - 1,
				   .stack_goes_on = cursor_left(&stack) == AGENT_MOST_STACK};
	memcpy(input.registers.value, seen->registers, sizeof(seen->registers));
	input.stack =
		(struct stack_copy){stack.at, seen->registers[arch_64.sp], cursor_left(&stack)};
	feed->walk.frames.count = feed->walk.reach = 0;
	enum walk_end end = walk_stack(space, &input, &feed->walk);
	feed->walk.frames.at->address += seen->instruction - seen->registers[arch_64.pc];
	return end;
}

static enum outcome outcome_of(const struct agent_observation *seen)
{
	bool nearly = seen->finding == FINDING_NEARLY_WASTED;
	if (seen->finding == FINDING_FIRST)
		return seen->kind == WASTE_LOADS ? OUTCOME_LOADED : OUTCOME_STORED;
	return seen->kind == WASTE_LOADS	   ? OUTCOME_REDUNDANT + nearly
	       : seen->kind == WASTE_SILENT_STORES ? OUTCOME_SILENT + nearly
						   : OUTCOME_DEAD;
}

void feed_observe(struct feed *feed, struct recorder *recorder, uint32_t slot,
		  const struct agent_record *record, size_t size)
{
	struct agent_observation seen;
	struct cursor rest = cursor_over(record->frames, size - sizeof(*record));
	const uint8_t *bytes = cursor_take(&rest, 1, sizeof(seen));
	if (!bytes)
		return;
	memcpy(&seen, bytes, sizeof(seen));
	unsigned kind = __builtin_ctz(seen.kind | 8);
	if (kind >= WASTE_KINDS || !feed->waste.verdicts[kind])
		return;
	struct thread *thread = tasks_thread(
		&recorder->tasks,
		&(struct record){.pid = feed->header->slots[slot].pid, .tid = seen.tid});
	uint64_t key = map_key(slot, seen.watch % AGENT_WATCHES);
	if (!map_get(&feed->firsts, key))
		map_put_pointer(&feed->firsts, key, xcalloc(1, sizeof(struct held_context)));
	struct held_context *first = map_get_pointer(&feed->firsts, key);
	struct entry entry = {.time_us = tasks_time_us(&recorder->tasks, record->time_ns),
			      .count = 1,
			      .weight = record->length,
			      .task = tasks_row(&recorder->tasks, &recorder->sink, thread)};
	if (seen.finding != FINDING_FIRST && first->frames.count) {
		entry.node = entry.earlier = held_context_node(&recorder->contexts, first);
		entry.shape = feed->waste.verdicts[kind];
		vec_push(&recorder->sink.entries, entry);
	}
	if (seen.finding == FINDING_NEEDED || (seen.finding != FINDING_FIRST && !entry.earlier))
		return;
	enum walk_end end = unwind(feed, &thread->process->space, &seen, rest);
	entry.object = objects_find(recorder->objects, thread, &feed->walk, record->address);
	entry.node = context_of_walk(&recorder->contexts, &feed->walk, end);
	bool is_stack = profile_object(&recorder->sink.profile, entry.object)->kind == OBJECT_STACK;
	entry.shape = feed->waste.of[outcome_of(&seen)][seen.is_frame_slot && is_stack];
	if (seen.finding == FINDING_FIRST) {
		held_context_set(first, &feed->walk, end);
		// Silent and dead stores take turns, and each turn stands for all that is stored.
		entry.weight /= kind && feed->waste.verdicts[1] && feed->waste.verdicts[2] ? 2 : 1;
	}
	vec_push(&recorder->sink.entries, entry);
}
