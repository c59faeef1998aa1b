// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/scopes.h"

#include "libop/arch/loops.h"

struct function_loops {
	struct listing *listing; // NULL if its code is not known
	struct loops loops;
};

struct watch {
	uint64_t address, time;
};

void scopes_deinit(struct scopes *scopes)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&scopes->functions, slot));) {
		struct function_loops *function = slot->pointer;
		free(function->listing);
		loops_deinit(&function->loops);
		free(function);
	}
	for (struct map_slot *slot = NULL; (slot = map_next(&scopes->watches, slot));)
		free(slot->pointer);
	map_free(&scopes->functions);
	map_free(&scopes->watches);
	map_free(&scopes->by_address);
	vec_free(&scopes->last_run);
	vec_free(&scopes->is_settled);
}

void scopes_begin_step(struct scopes *scopes)
{
	const struct oplens_stream *stream = scopes->stream;
	for (size_t id = scopes->last_run.count; id < stream->blocks.all.count; id++) {
		const struct block *block = stream->blocks.all.at[id];
		if (oplens_is_fetch(block->public.instructions->type) &&
		    (!map_get(&scopes->by_address, block->address) || block->flow ||
		     block->public.instructions[block->public.instruction_count - 1].type ==
			     OPLENS_BRANCH))
			map_put(&scopes->by_address, block->address, id);
	}
	vec_extend(&scopes->last_run, stream->blocks.all.count);
	vec_extend(&scopes->is_settled, stream->cct.handles);
}

static void stamp(struct scopes *scopes, size_t count)
{
	for (size_t i = scopes->stamped; i < count; i++)
		scopes->last_run.at[scopes->stream->runs[i].block->id] = scopes->step_time + i + 1;
	scopes->stamped = count;
}

void scopes_end_step(struct scopes *scopes)
{
	stamp(scopes, scopes->stream->step.count);
	scopes->step_time += scopes->stamped;
	scopes->stamped = 0;
}

static const struct function_loops *loops_of(struct scopes *scopes, const struct block *block)
{
	uint64_t key = block->function ^ (uintptr_t)block->module << 16;
	struct function_loops *function = map_get_pointer(&scopes->functions, key);
	if (!function) {
		function = xcalloc(1, sizeof(*function));
		function->listing = code_listing(scopes->stream->trace, block->module,
						 block->function - block->bias);
		if (function->listing)
			loops_find(&function->loops, function->listing);
		map_put_pointer(&scopes->functions, key, function);
	}
	return function;
}

// An instruction runs as part of a block that starts at it, or that falls through to it.
static bool has_run_since(const struct scopes *scopes, const struct listing *listing,
			  uint64_t start, uint32_t position, uint64_t time)
{
	uint64_t address = start + listing->at[position].offset;
	for (uint32_t i = position; position - i < WIRE_MOST_INSTRUCTIONS; i--) {
		uint32_t id = map_get(&scopes->by_address, start + listing->at[i].offset);
		if (scopes->last_run.at[id] > time &&
		    scopes->stream->blocks.all.at[id]->end > address)
			return true;
		if (!i || listing->at[i - 1].flow != FLOW_ON)
			break;
	}
	return false;
}

static void search_frame(struct scopes *scopes, const struct block *block, uint64_t address,
			 uint64_t time, struct scope *found)
{
	const struct function_loops *function = block->function ? loops_of(scopes, block) : NULL;
	const struct listing *listing = function ? function->listing : NULL;
	size_t position = listing ? listing_find(listing, address - block->function) : 0;
	if (!listing || position == listing->count)
		return;
	for (uint32_t id = function->loops.innermost.at[position]; id;) {
		const struct loop *loop = &function->loops.all.at[id];
		if (has_run_since(scopes, listing, block->function, loop->header, time))
			*found = (struct scope){block->module,
						listing->start + listing->at[loop->branch].offset};
		id = loop->parent;
	}
}

// Only every eighth byte has a time. For the others, the same load is waited for once more.
static uint64_t watched_time(struct scopes *scopes, oplens_context load, uint64_t loaded,
			     uint32_t run)
{
	struct watch *watch = map_get_pointer(&scopes->watches, load);
	if (watch)
		return watch->address == loaded ? watch->time : 0;
	watch = xmalloc(sizeof(*watch));
	*watch = (struct watch){loaded, scopes->step_time + run + 1};
	map_put_pointer(&scopes->watches, load, watch);
	return 0;
}

void scopes_find(struct scopes *scopes, oplens_context load, uint64_t loaded, uint32_t run,
		 uint64_t earlier)
{
	struct oplens_stream *stream = scopes->stream;
	earlier = earlier ? earlier : watched_time(scopes, load, loaded, run);
	if (!earlier)
		return;
	free((void *)map_remove(&scopes->watches, load));
	scopes->is_settled.at[load] = true;
	stamp(scopes, run + 1);
	struct scope found = {0};
	for (oplens_context context = load; context;
	     context = cct_slot(&stream->cct, context)->caller) {
		const struct block *block;
		uint64_t address = stream_instruction(stream, context, &block)->address;
		// A call that was made before the earlier load has not been left since.
		if (!block->module || scopes->last_run.at[block->public.id] <= earlier)
			break;
		search_frame(scopes, block, address, earlier, &found);
	}
	if (found.module)
		map_put_pointer(&stream->scopes, load,
				xmemdup(&found, sizeof(found), sizeof(found)));
}
