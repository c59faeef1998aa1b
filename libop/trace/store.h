// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Turns what a stream has counted into entries of a sink: all of it when the stream has ended, or
 * through summary.h an outline while it runs.
 */
#pragma once

#include "libop/trace/stream.h"

// The views that an entry is left out of.
enum {
	EVERY_VIEW = 0,
	FLAT_ONLY = METRIC_NOT_TOP_DOWN | METRIC_NOT_BOTTOM_UP,
	TOP_DOWN_ONLY = METRIC_NOT_FLAT | METRIC_NOT_BOTTOM_UP,
};

struct slot_counts {
	uint64_t runs, arrivals;
};

// What the light slots of one function under one caller are summed by.
struct coarse_key {
	uint64_t function; // its address at run time, or that of a block in none
	struct module *module;
	oplens_context caller;
	uint32_t owner;
};

static inline struct coarse_key coarse_key(const struct block *block, oplens_context caller,
					   uint32_t owner)
{
	return (struct coarse_key){block->function ? block->function : block->address,
				   block->module, caller, owner};
}

static inline void add_slot_costs(uint64_t costs[COSTS], const struct block *block,
				  struct slot_counts counts)
{
	for (enum cost cost = 0; cost < COST_CALLS; cost++)
		costs[cost] += block->costs[cost] * counts.runs;
	costs[COST_CALLS] += counts.arrivals;
}

// An array by slot.
struct slot_counts *store_count_slots(const struct cct *cct);
// Appends the heap blocks that the stream's process has allocated and not freed.
void store_list_unfreed(const struct oplens_stream *stream, tally_items *items);

// Settles the counts of a stream that has ended.
void store_prepare(struct oplens_stream *stream);

// The caller of all that follows holds the trace's lock.

// Adds a prepared stream to the trace's sink, which is left to be flushed. The stream is used up.
struct error *store_stream(struct oplens_stream *stream);

struct store {
	struct oplens_stream *stream;
	struct oplens_trace *trace;
	struct sink *sink; // the trace's is written as it fills; any other is only added to
	struct map nodes;  // a context, to its node plus 1
	id_vec tasks, objects, own_shapes; // by their numbers in the stream or the trace
	// By the views that they are left out of. The last counts an instruction with its accesses.
	uint32_t shapes[8][COSTS + 1];
	uint64_t folded; // instructions
	struct error *failure;
};

void store_init(struct store *store, struct oplens_stream *stream, struct sink *sink);
void store_deinit(struct store *store);
uint32_t store_node(struct store *store, oplens_context context);
uint32_t store_function_node(struct store *store, oplens_context caller, const struct block *block);
void store_costs(struct store *store, uint32_t thread, uint32_t node, uint32_t left_out,
		 const uint64_t costs[COSTS]);
// A slot, by instruction.
void store_slot(struct store *store, const struct slot *slot, struct slot_counts counts);
// Costs that the tree shows as [folded] under a function's node.
void store_folded(struct store *store, uint32_t thread, uint32_t node, const uint64_t costs[COSTS]);
void store_fold(struct store *store, const struct fold_row *row);
// An item of the tally, at the nodes of its contexts; or else at these, which stand for them.
void store_item(struct store *store, const struct tally_item *item);
void store_item_at(struct store *store, const struct tally_item *item, uint32_t thread,
		   struct entry nodes);
// Those of the stream, and these.
void store_figures(struct store *store, const task_figures *more);
// Call it once all that is folded has been stored.
void store_counters(struct store *store);
