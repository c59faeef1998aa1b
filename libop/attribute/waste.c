// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/waste.h"

#include <inttypes.h>

#include "libop/attribute/objects.h"
#include "libop/base/text.h"

static const struct {
	const char *name, *description;
	unsigned kinds;
} outcomes[OUTCOMES] = {
	{METRIC_LOADED, "Bytes loaded", WASTE_LOADS},
	{METRIC_REDUNDANT, "Bytes that were as when they were last loaded", WASTE_LOADS},
	{METRIC_APPROXIMATE, "The same for floating point, within a tolerance", WASTE_LOADS},
	{METRIC_SPATIAL, "Bytes that were as the last load from elsewhere in their object",
	 WASTE_LOADS},
	{METRIC_STORED, "Bytes stored", WASTE_SILENT_STORES | WASTE_DEAD_STORES},
	{METRIC_SILENT, "Bytes stored that were there already", WASTE_SILENT_STORES},
	{METRIC_NEARLY_SILENT, "The same for floating point, within a tolerance",
	 WASTE_SILENT_STORES},
	{METRIC_DEAD, "Bytes overwritten before they were read", WASTE_DEAD_STORES},
};

char *waste_method(const struct waste_options *options, bool sampled)
{
	static const char *const names[WASTE_KINDS] = {"loads", "silent-stores", "dead-stores"};
	autostrings string_vec kinds = {0};
	for (unsigned kind = 0; kind < WASTE_KINDS; kind++)
		if (options->kinds >> kind & 1)
			strings_add(&kinds, "%s", names[kind]);
	autofree char *list = strings_join(&kinds, ","),
		      *bursts = format_text(" --bursts=%" PRIu64 ":%" PRIu64, options->burst_on,
					    options->burst_off);
	return format_text("%s--redundancy=%s --tolerance=%g%s", sampled ? "" : "--exact ", list,
			   options->tolerance * 100, options->burst_on ? bursts : "");
}

void waste_declare(struct sink *sink, const struct waste_options *options, bool sampled,
		   struct waste_shapes *ret)
{
	struct metric hidden = {.flags = METRIC_UNSAMPLED | METRIC_HIDDEN};
	uint32_t any = sink_shape(sink, 0, sink_metric(sink, METRIC_WASTE, "", hidden), 0);
	uint32_t in_frame =
		sink_shape(sink, any, sink_metric(sink, METRIC_FRAME_SLOT, "", hidden), 0);
	*ret = (struct waste_shapes){0};
	for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
		if (!(options->kinds & outcomes[outcome].kinds) ||
		    (sampled && outcome == OUTCOME_SPATIAL))
			continue;
		uint32_t metric =
			sink_metric(sink, outcomes[outcome].name, outcomes[outcome].description,
				    (struct metric){.flags = METRIC_UNSAMPLED | METRIC_AUXILIARY |
							     METRIC_BYTES});
		bool is_loaded = !sampled &&
				 (outcome == OUTCOME_REDUNDANT || outcome == OUTCOME_APPROXIMATE);
		for (int slot = 0; slot < 2; slot++)
			ret->of[outcome][slot] =
				sink_shape(sink,
					   is_loaded ? ret->of[OUTCOME_LOADED][slot]
					   : slot    ? in_frame
						     : any,
					   metric, 0);
	}
	for (unsigned kind = 0; sampled && kind < WASTE_KINDS; kind++)
		if (options->kinds >> kind & 1)
			ret->verdicts[kind] = sink_shape(
				sink, any, sink_metric(sink, verdict_names[kind], "", hidden), 0);
	autofree char *tolerance = format_text("%g", options->tolerance * 100),
		      *bursts = format_text("%" PRIu64 " instructions of every %" PRIu64,
					    options->burst_on,
					    options->burst_on + options->burst_off);
	autofree char *method = waste_method(options, sampled);
	profile_add_fact(&sink->profile, FACT_WASTE_METHOD, method);
	profile_add_fact(&sink->profile, FACT_TOLERANCE, tolerance);
	if (options->burst_on)
		profile_add_fact(&sink->profile, FACT_BURSTS, bursts);
}

void watches_deinit(struct watches *watches)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&watches->firsts, slot));) {
		struct held_context *held = slot->pointer;
		held_context_release(held);
		vec_free(&held->frames);
		free(held);
	}
	map_free(&watches->firsts);
}

static enum outcome outcome_of(const struct observation *seen)
{
	bool nearly = seen->finding == FINDING_NEARLY_WASTED;
	if (seen->finding == FINDING_FIRST)
		return seen->kind == WASTE_LOADS ? OUTCOME_LOADED : OUTCOME_STORED;
	return seen->kind == WASTE_LOADS	   ? OUTCOME_REDUNDANT + nearly
	       : seen->kind == WASTE_SILENT_STORES ? OUTCOME_SILENT + nearly
						   : OUTCOME_DEAD;
}

void watches_take(struct watches *watches, struct objects *objects, const struct record *record)
{
	const struct observation *seen = &record->observation;
	const struct waste_shapes *shapes = &watches->shapes;
	unsigned kind = __builtin_ctz(seen->kind | 1U << WASTE_KINDS);
	if (kind >= WASTE_KINDS || !shapes->verdicts[kind])
		return;
	struct context_builder *contexts = objects->allocations.contexts;
	struct sink *sink = objects->sink;
	struct thread *thread = tasks_thread(objects->tasks, record->pid, record->tid);
	if (!map_get(&watches->firsts, seen->watch))
		map_put_pointer(&watches->firsts, seen->watch,
				xcalloc(1, sizeof(struct held_context)));
	struct held_context *first = map_get_pointer(&watches->firsts, seen->watch);
	struct entry entry = {.time_us = tasks_time_us(objects->tasks, record->time_ns),
			      .count = 1,
			      .weight = seen->weight,
			      .task = tasks_row(objects->tasks, sink, thread)};
	if (seen->finding != FINDING_FIRST && first->frames.count) {
		entry.node = entry.earlier = held_context_node(contexts, first);
		entry.shape = shapes->verdicts[kind];
		vec_push(&sink->entries, entry);
	}
	if (seen->finding == FINDING_NEEDED || (seen->finding != FINDING_FIRST && !entry.earlier))
		return;
	const struct user_stack *stack = seen->stack;
	enum walk_end end = context_walk(contexts, &thread->process->space, stack);
	// The walk began after the instruction, which takes the place of the innermost frame.
	contexts->walk.frames.at->address +=
		seen->instruction - stack->registers.value[stack->arch->pc];
	entry.object = objects_find(objects, thread, &contexts->walk, seen->address);
	entry.node = context_of_walk(contexts, end);
	bool is_stack = profile_object(&sink->profile, entry.object)->kind == OBJECT_STACK;
	entry.shape = shapes->of[outcome_of(seen)][seen->is_frame_slot && is_stack];
	if (seen->finding == FINDING_FIRST) {
		held_context_set(first, &contexts->walk, end);
		// Silent and dead stores take turns, and each turn stands for all that is stored.
		entry.weight /= kind && shapes->verdicts[1] && shapes->verdicts[2] ? 2 : 1;
	}
	vec_push(&sink->entries, entry);
}
