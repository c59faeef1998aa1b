// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where every instruction in every context would be too much to report at once, light slots are
 * stored twice: by instruction without callers, and by function with them. Each such entry says
 * which kinds of view it is for, so that every view has the exact total.
 */
#include "libop/trace/store.h"

#include <inttypes.h>

enum {
	EVERY_VIEW = 0,
	FLAT_ONLY = METRIC_NOT_TOP_DOWN | METRIC_NOT_BOTTOM_UP,
	TOP_DOWN_ONLY = METRIC_NOT_FLAT | METRIC_NOT_BOTTOM_UP,
	ENTRIES_TO_WRITE = 1 << 14,
};

struct slot_counts {
	uint64_t runs, arrivals;
};

struct coarse_row {
	struct coarse_key {
		uint64_t function; // its address at run time, or that of a block in none
		struct module *module;
		oplens_context caller;
		uint32_t owner;
	} key;
	const struct block *block;
	uint64_t costs[COSTS];
};

struct flat_row {
	uint32_t block, thread;
	struct slot_counts counts;
};

struct store {
	struct oplens_stream *stream;
	struct oplens_trace *trace;
	struct sink *sink;
	struct slot_counts *counts; // by slot
	struct map nodes;	    // a context, to its node plus 1
	id_vec tasks, objects;
	struct intern coarse, flat;
	// By the views that they are left out of. The last counts an instruction with its accesses.
	uint32_t shapes[8][COSTS + 1];
	struct error *failure;
};

static const uint32_t *shapes_for(struct store *store, uint32_t left_out)
{
	static const char *const metrics[COSTS][2] = {
		{METRIC_INSTRUCTIONS, "Instructions, each one counted"},
		{"loads", "Operands read from memory"},
		{"stores", "Operands written to memory"},
		{"calls", "Arrivals at a function, by a call or a tail call"}};
	struct sink *sink = store->sink;
	uint32_t *shapes = store->shapes[left_out / METRIC_NOT_FLAT], ids[COSTS];
	if (*shapes)
		return shapes;
	uint32_t rest = left_out ? sink_shape(sink, 0,
					      sink_metric(sink, "partial", "",
							  (struct metric){.flags = METRIC_HIDDEN |
										   left_out}),
					      0)
				 : 0,
		 unsampled =
			 sink_metric(sink, "counted", "",
				     (struct metric){.flags = METRIC_HIDDEN | METRIC_UNSAMPLED});
	for (enum cost cost = 0; cost < COSTS; cost++) {
		ids[cost] = sink_metric(
			sink, metrics[cost][0], metrics[cost][1],
			(struct metric){.count = 1, .flags = cost ? 0 : METRIC_PRIMARY});
		shapes[cost] = sink_shape(sink, cost ? sink_shape(sink, rest, unsampled, 0) : rest,
					  ids[cost], 0);
	}
	shapes[COSTS] = sink_shape(sink, sink_shape(sink, *shapes, ids[COST_LOADS], COST_LOADS),
				   ids[COST_STORES], COST_STORES);
	return shapes;
}

static void add_entry(struct store *store, uint32_t thread, struct entry entry)
{
	uint32_t *task = &store->tasks.at[thread];
	if (!*task)
		*task = trace_task_row(store->trace, &store->stream->threads.at[thread]->task);
	entry.task = *task;
	entry.time_us = store->trace->time_us;
	entry.cpu = stream_is_by_core(store->stream) ? store->stream->source->number : 0;
	vec_push(&store->sink->entries, entry);
	if (store->sink->entries.count < ENTRIES_TO_WRITE)
		return;
	if (!store->failure)
		store->failure = sink_write_more(store->sink);
	store->sink->entries.count = 0;
}

static void add_costs(struct store *store, uint32_t thread, uint32_t node, uint32_t left_out,
		      const uint64_t costs[COSTS])
{
	for (enum cost cost = 0; cost < COSTS; cost++)
		if (costs[cost])
			add_entry(store, thread,
				  (struct entry){.count = costs[cost],
						 .weight = costs[cost],
						 .node = node,
						 .shape = shapes_for(store, left_out)[cost]});
}

static uint32_t root_node(struct store *store, const struct slot *slot, uint32_t creator)
{
	const struct oplens_stream *stream = store->stream;
	const struct block *block = stream->blocks.all.at[slot->block];
	if (slot->block == BLOCK_THREAD)
		return sink_marker(store->sink, creator, IMAGE_MARKER, block->label);
	if (slot->block == BLOCK_ROOT && !stream->source->live_pid &&
	    (stream_is_by_core(stream) ||
	     stream->threads.at[slot->owner >> 1]->stack.has_returned_from_root))
		block = stream->blocks.all.at[BLOCK_BEGUN_INSIDE];
	return block->label ? sink_marker(store->sink, 0, IMAGE_CUT, block->label) : 0;
}

static uint32_t node_of(struct store *store, oplens_context context)
{
	const struct oplens_stream *stream = store->stream;
	uint64_t known = context ? map_get(&store->nodes, context) : 1;
	if (known)
		return known - 1;
	autovec id_vec path = {0};
	for (; context && !(known = map_get(&store->nodes, context));
	     context = cct_slot(&stream->cct, context)->caller)
		vec_push(&path, context);
	uint32_t node = known ? known - 1 : 0;
	while (path.count) {
		const struct block *block;
		context = path.at[--path.count];
		uint64_t address = stream_instruction(stream, context, &block)->address;
		node = block->module
			       ? sink_node(store->sink, node, block->module, address - block->bias)
			       : root_node(store, cct_slot(&stream->cct, context), node);
		map_put(&store->nodes, context, node + UINT64_C(1));
	}
	return node;
}

static uint32_t function_node(struct store *store, oplens_context caller, const struct block *block)
{
	uint64_t start = block->function ? block->function : block->address;
	return sink_child(
		store->sink, node_of(store, caller),
		sink_frame(store->sink, block->module, start - block->bias, FRAME_FUNCTION));
}

static void add_instructions(struct store *store, uint32_t thread, uint32_t parent,
			     const struct block *block, struct slot_counts counts,
			     uint32_t left_out)
{
	const struct oplens_block *form = &block->public;
	for (size_t i = 0, access = 0; i < form->instruction_count; i++) {
		uint32_t node = sink_node(store->sink, parent, block->module,
					  form->instructions[i].address - block->bias);
		uint32_t made[2] = {0};
		for (; access < form->access_count && form->accesses[access].instruction == i;
		     access++)
			if (form->accesses[access].type <= OPLENS_STORE)
				made[form->accesses[access].type]++;
		uint64_t apart[COSTS] = {[COST_CALLS] = i ? 0 : counts.arrivals};
		if (oplens_is_fetch(form->instructions[i].type)) {
			add_entry(store, thread,
				  (struct entry){.count = counts.runs,
						 .weight = counts.runs,
						 .node = node,
						 .shape = shapes_for(store, left_out)[COSTS],
						 .values = {made[0], made[1]}});
		} else {
			apart[COST_LOADS] = made[0] * counts.runs;
			apart[COST_STORES] = made[1] * counts.runs;
		}
		add_costs(store, thread, node, left_out, apart);
	}
}

static void count_slots(struct store *store)
{
	const struct cct *cct = &store->stream->cct;
	store->counts = xcalloc(cct->slots.count, sizeof(*store->counts));

	for (size_t i = 0; i < cct_capacity(cct); i++) {
		const struct cct_entry *entry = &cct->entries[i];
		if (!entry->base)
			continue;
		uint64_t count = map_get(&cct->carries, entry->key) << 32 | entry->count;
		struct slot_counts *counts =
			&store->counts[cct_slot(cct, entry->base) - cct->slots.at];
		counts->runs += count;
		counts->arrivals += entry->key & 1 ? count : 0;
	}
}

// The least count of runs with which a slot is stored by instruction.
static uint64_t least_runs(const struct store *store)
{
	const struct oplens_stream *stream = store->stream;
	uint64_t nodes[64] = {0}, all = 0, limit = store->trace->context_limit;
	vec_each (slot, &stream->cct.slots) {
		uint64_t runs = store->counts[slot - stream->cct.slots.at].runs,
			 size = runs ? stream->blocks.all.at[slot->block]->public.instruction_count
				     : 0;
		nodes[63 - __builtin_clzll(runs | 1)] += size;
		all += size;
	}
	unsigned magnitude = 0;
	if (all > limit)
		while (all > limit / 8 && magnitude < 63)
			all -= nodes[magnitude++];
	return UINT64_C(1) << magnitude;
}

static void add_light_slot(struct store *store, const struct slot *slot, struct slot_counts counts)
{
	const struct block *block = store->stream->blocks.all.at[slot->block];
	struct coarse_key key = {block->function ? block->function : block->address, block->module,
				 slot->caller, slot->owner};
	struct coarse_row *row = intern_row(&store->coarse, intern_add(&store->coarse, &key));
	row->block = block;
	for (enum cost cost = 0; cost < COST_CALLS; cost++)
		row->costs[cost] += block->costs[cost] * counts.runs;
	row->costs[COST_CALLS] += counts.arrivals;
	struct flat_row *flat = intern_row(
		&store->flat, intern_add(&store->flat, (uint32_t[]){slot->block, key.owner >> 1}));
	flat->counts.runs += counts.runs;
	flat->counts.arrivals += counts.arrivals;
}

static void store_slots(struct store *store)
{
	const struct oplens_stream *stream = store->stream;
	count_slots(store);
	free(take(store->stream->cct.entries));
	uint64_t least = least_runs(store);
	vec_each (slot, &stream->cct.slots) {
		struct slot_counts counts = store->counts[slot - stream->cct.slots.at];
		if (counts.runs >= least)
			add_instructions(store, slot->owner >> 1, node_of(store, slot->caller),
					 stream->blocks.all.at[slot->block], counts,
					 slot->owner & 1 ? METRIC_NOT_TOP_DOWN : EVERY_VIEW);
		else if (counts.runs)
			add_light_slot(store, slot, counts);
	}
	for (uint32_t id = 1; id < store->coarse.count; id++) {
		const struct coarse_row *row = intern_row(&store->coarse, id);
		add_costs(store, row->key.owner >> 1,
			  function_node(store, row->key.caller, row->block),
			  METRIC_NOT_FLAT | (row->key.owner & 1 ? METRIC_NOT_TOP_DOWN : 0),
			  row->costs);
	}
	for (uint32_t id = 1; id < store->flat.count; id++) {
		const struct flat_row *row = intern_row(&store->flat, id);
		add_instructions(store, row->thread,
				 node_of(store, stream->threads.at[row->thread]->stack.short_root),
				 stream->blocks.all.at[row->block], row->counts, FLAT_ONLY);
	}
}

static void add_counter(struct store *store, const char *name, uint64_t count)
{
	uint32_t metric =
		sink_metric(store->sink, name, NULL, (struct metric){.flags = METRIC_COUNTER});
	if (count)
		vec_push(&store->sink->entries, {.time_us = store->trace->time_us,
						 .count = count,
						 .weight = count,
						 .shape = sink_shape(store->sink, 0, metric, 0)});
}

static void store_folds(struct store *store)
{
	const struct oplens_stream *stream = store->stream;
	uint64_t folded = 0;
	for (uint32_t id = 1; id < stream->folds.count; id++) {
		const struct fold_row *row = intern_row(&stream->folds, id);
		oplens_context caller = row->fold >> 32;
		uint32_t callee =
			function_node(store, caller, stream->blocks.all.at[(uint32_t)row->fold]);
		add_costs(store, cct_slot(&stream->cct, caller)->owner >> 1,
			  sink_marker(store->sink, callee, IMAGE_MARKER, FOLDED_LABEL),
			  TOP_DOWN_ONLY, row->costs);
		folded += row->costs[COST_INSTRUCTIONS];
	}
	add_counter(store, COUNTER_FOLDED, folded);
	add_counter(store, COUNTER_SAMPLES, stream->costs[COST_INSTRUCTIONS]);
}

static uint32_t object_of(struct store *store, oplens_object id)
{
	if (id <= NO_OBJECT || store->objects.at[id])
		return store->objects.at[id];
	const struct data_object *from = data_object(&store->stream->data, id);
	struct object object = {.kind = from->kind};
	if (from->kind == OPLENS_HEAP)
		object.node = node_of(store, from->id);
	else if (from->kind == OPLENS_STATIC)
		object.frame = sink_frame(store->sink, from->module, from->address, FRAME_VARIABLE);
	else if (from->kind == OPLENS_STACK)
		object.tid = from->id;
	else
		object.name = strtab_add(&store->sink->profile.strings,
					 strtab_get(&store->trace->strings, from->id));
	return store->objects.at[id] = profile_add(&store->sink->profile, TABLE_OBJECT, &object);
}

// A block that a process inherited stays on its parent's account.
static void count_unfreed(struct oplens_stream *stream)
{
	const struct data_map *data = &stream->data;
	autovec VEC(struct heap_block) left = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&data->heap->blocks, slot));)
		vec_push(&left, heap_block_at(data->heap, slot->key));
	vec_each (region, &data->others)
		vec_push(&left, {region->start, region->end - region->start, region->bias});
	vec_each (block, &left) {
		const struct data_object *object = data_object(data, block->site);
		if (object->kind == OPLENS_HEAP && block->site >= stream->first_own_object)
			tally_add(&stream->tally,
				  (struct tally_key){stream->unfreed, object->id, 0, block->site},
				  0, block->size);
	}
}

static void store_tally(struct store *store)
{
	struct oplens_stream *stream = store->stream;
	vec_extend(&store->objects, stream->data.objects.count);
	for (size_t i = 0; i < tally_capacity(&stream->tally); i++) {
		const struct tally_item *item = &stream->tally.rows[i];
		struct tally_key key = item->key;
		if (!key.metric || key.metric >= profile_count(&store->sink->profile, TABLE_SHAPE))
			continue;
		const struct scope *scope = key.earlier == key.context
						    ? map_get_pointer(&stream->scopes, key.context)
						    : NULL;
		struct entry entry = {.count = item->count,
				      .weight = item->weight,
				      .node = node_of(store, key.context),
				      .shape = key.metric,
				      .access.bits =
					      map_get(&store->trace->shape_traits, key.metric),
				      .object = object_of(store, key.object),
				      .earlier = node_of(store, key.earlier)};
		// Reports tell an access in no object from one without an address by its having
		// one.
		entry.address = key.object == NO_OBJECT;
		if (scope)
			entry.scope =
				sink_frame(store->sink, scope->module, scope->address, FRAME_CODE);
		add_entry(store, cct_slot(&stream->cct, key.context)->owner >> 1, entry);
	}
}

struct error *store_stream(struct oplens_stream *stream)
{
	struct oplens_trace *trace = stream->trace;
	trace->instructions += stream->costs[COST_INSTRUCTIONS] - stream->instructions_told;
	if (!trace->session || !stream->has_begun)
		return NULL;
	stream_settle_fold(stream);
	count_unfreed(stream);
	tally_settle(&stream->tally);
	TRACE_LOCKED(trace);
	struct store store = {.stream = stream, .trace = trace, .sink = &trace->sink};
	intern_init(&store.coarse, sizeof(struct coarse_row), sizeof(struct coarse_key));
	intern_init(&store.flat, sizeof(struct flat_row), offsetof(struct flat_row, counts));
	vec_extend(&store.tasks, stream->threads.count);
	shapes_for(&store, EVERY_VIEW);
	store_slots(&store);
	store_folds(&store);
	store_tally(&store);

	free(store.counts);
	map_free(&store.nodes);
	vec_free(&store.tasks);
	vec_free(&store.objects);
	intern_deinit(&store.coarse);
	intern_deinit(&store.flat);
	return store.failure ? store.failure : sink_flush(&trace->sink);
}
