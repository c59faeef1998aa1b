// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where every instruction in every context would be too much to report at once, light slots are
 * stored twice: by instruction without callers, and by function with them. Each such entry says
 * which kinds of view it is for, so that every view has the exact total.
 */
#include "libop/trace/store.h"

#include <inttypes.h>

enum { ENTRIES_TO_WRITE = 1 << 14, ENTRIES_IN_BATCH = 256 };

struct coarse_row {
	struct coarse_key key;
	const struct block *block;
	uint64_t costs[COSTS];
};

struct flat_row {
	uint32_t block, thread;
	struct slot_counts counts;
};

struct light_slots {
	struct intern coarse, flat;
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
		*task = trace_task_row(store->sink, &store->stream->threads.at[thread]->task);
	entry.task = *task;
	entry.time_us = store->trace->time_us;
	entry.cpu = stream_is_by_core(store->stream) ? store->stream->source->number : 0;
	vec_push(&store->sink->entries, entry);
	if (store->sink->entries.count < ENTRIES_TO_WRITE || store->sink != &store->trace->sink)
		return;
	if (!store->failure)
		store->failure = sink_write_more(store->sink);
	store->sink->entries.count = 0;
}

void store_costs(struct store *store, uint32_t thread, uint32_t node, uint32_t left_out,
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

uint32_t store_node(struct store *store, oplens_context context)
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

uint32_t store_function_node(struct store *store, oplens_context caller, const struct block *block)
{
	uint64_t start = block->function ? block->function : block->address;
	return sink_child(
		store->sink, store_node(store, caller),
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
		store_costs(store, thread, node, left_out, apart);
	}
}

void store_slot(struct store *store, const struct slot *slot, struct slot_counts counts)
{
	add_instructions(store, slot->owner >> 1, store_node(store, slot->caller),
			 store->stream->blocks.all.at[slot->block], counts,
			 slot->owner & 1 ? METRIC_NOT_TOP_DOWN : EVERY_VIEW);
}

// The entries are in no order, so the memory for a batch of them is fetched a stage at a time.
static void count_batch(const struct cct *cct, const struct cct_entry *batch, size_t size,
			struct slot_counts *all)
{
	const struct cct_entry *used[ENTRIES_IN_BATCH];
	size_t count = 0;
	for (const struct cct_entry *entry = batch; entry < batch + size; entry++) {
		used[count] = entry;
		count += entry->base != 0;
		__builtin_prefetch(cct_slot_hint(cct, entry->base));
	}
	for (size_t i = 0; i < count; i++) {
		uint32_t near = *cct_slot_hint(cct, used[i]->base);
		__builtin_prefetch(&cct->slots.at[near]);
		__builtin_prefetch(&cct->slots.at[near] + 3);
		__builtin_prefetch(&all[near] + 2, 1);
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t runs = map_get(&cct->carries, used[i]->key) << 32 | used[i]->count;
		struct slot_counts *counts = &all[cct_slot(cct, used[i]->base) - cct->slots.at];
		counts->runs += runs;
		counts->arrivals += used[i]->key & 1 ? runs : 0;
	}
}

struct slot_counts *store_count_slots(const struct cct *cct)
{
	struct slot_counts *all = alloc_large_zeros(cct->slots.count, sizeof(*all));
	for (size_t i = 0; i < cct_capacity(cct); i += ENTRIES_IN_BATCH)
		count_batch(cct, cct->entries + i, MIN(ENTRIES_IN_BATCH, cct_capacity(cct) - i),
			    all);
	return all;
}

// The least count of runs with which a slot is stored by instruction.
static uint64_t least_runs(const struct store *store, const struct slot_counts *counts)
{
	const struct oplens_stream *stream = store->stream;
	uint64_t nodes[64] = {0}, all = 0, limit = store->trace->context_limit;
	vec_each (slot, &stream->cct.slots) {
		uint64_t runs = counts[slot - stream->cct.slots.at].runs,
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

static void add_light_slot(struct light_slots *light, const struct slot *slot,
			   const struct block *block, struct slot_counts counts)
{
	struct coarse_key key = coarse_key(block, slot->caller, slot->owner);
	struct coarse_row *row = intern_row(&light->coarse, intern_add(&light->coarse, &key));
	row->block = block;
	add_slot_costs(row->costs, block, counts);
	struct flat_row *flat = intern_row(
		&light->flat, intern_add(&light->flat, (uint32_t[]){slot->block, key.owner >> 1}));
	flat->counts.runs += counts.runs;
	flat->counts.arrivals += counts.arrivals;
}

static void store_slots(struct store *store)
{
	const struct oplens_stream *stream = store->stream;
	autofree struct slot_counts *all = store_count_slots(&stream->cct);
	free(take(store->stream->cct.entries));
	struct light_slots light;
	intern_init(&light.coarse, sizeof(struct coarse_row), sizeof(struct coarse_key));
	intern_init(&light.flat, sizeof(struct flat_row), offsetof(struct flat_row, counts));
	uint64_t least = least_runs(store, all);
	vec_each (slot, &stream->cct.slots) {
		struct slot_counts counts = all[slot - stream->cct.slots.at];
		if (counts.runs >= least)
			store_slot(store, slot, counts);
		else if (counts.runs)
			add_light_slot(&light, slot, stream->blocks.all.at[slot->block], counts);
	}
	for (uint32_t id = 1; id < light.coarse.count; id++) {
		const struct coarse_row *row = intern_row(&light.coarse, id);
		store_costs(store, row->key.owner >> 1,
			    store_function_node(store, row->key.caller, row->block),
			    METRIC_NOT_FLAT | (row->key.owner & 1 ? METRIC_NOT_TOP_DOWN : 0),
			    row->costs);
	}
	for (uint32_t id = 1; id < light.flat.count; id++) {
		const struct flat_row *row = intern_row(&light.flat, id);
		add_instructions(
			store, row->thread,
			store_node(store, stream->threads.at[row->thread]->stack.short_root),
			stream->blocks.all.at[row->block], row->counts, FLAT_ONLY);
	}
	intern_deinit(&light.coarse);
	intern_deinit(&light.flat);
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

void store_folded(struct store *store, uint32_t thread, uint32_t node, const uint64_t costs[COSTS])
{
	store_costs(store, thread, sink_marker(store->sink, node, IMAGE_MARKER, FOLDED_LABEL),
		    TOP_DOWN_ONLY, costs);
	store->folded += costs[COST_INSTRUCTIONS];
}

void store_fold(struct store *store, const struct fold_row *row)
{
	const struct oplens_stream *stream = store->stream;
	oplens_context caller = row->fold >> 32;
	store_folded(store, cct_slot(&stream->cct, caller)->owner >> 1,
		     store_function_node(store, caller, stream->blocks.all.at[(uint32_t)row->fold]),
		     row->costs);
}

void store_counters(struct store *store)
{
	add_counter(store, COUNTER_FOLDED, store->folded);
	add_counter(store, COUNTER_SAMPLES, store->stream->costs[COST_INSTRUCTIONS]);
}

static uint32_t object_of(struct store *store, oplens_object id)
{
	if (id <= NO_OBJECT || store->objects.at[id])
		return store->objects.at[id];
	const struct data_object *from = data_object(&store->stream->data, id);
	struct object object = {.kind = from->kind};
	if (from->kind == OPLENS_HEAP)
		object.node = store_node(store, from->id);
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
void store_list_unfreed(const struct oplens_stream *stream, tally_items *items)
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
			vec_push(items,
				 {{stream->unfreed, object->id, 0, block->site}, 0, block->size});
	}
}

// A shape of the trace's sink, as the store's own sink numbers it.
static uint32_t own_shape(struct store *store, uint32_t id)
{
	const struct profile *from = &store->trace->sink.profile;
	if (!id || store->sink == &store->trace->sink)
		return id;
	const struct shape *shape = profile_shape(from, id);
	const struct metric *metric = profile_metric(from, shape->metric);
	vec_extend(&store->own_shapes, id + 1);
	if (!store->own_shapes.at[id]) {
		uint32_t rest = own_shape(store, shape->rest);
		store->own_shapes.at[id] =
			sink_shape(store->sink, rest,
				   sink_metric(store->sink, profile_string(from, metric->name),
					       profile_string(from, metric->description), *metric),
				   shape->slot);
	}
	return store->own_shapes.at[id];
}

// A client of the library may have counted in a metric that it never made.
static bool is_known(const struct store *store, const struct tally_item *item)
{
	return item->key.metric &&
	       item->key.metric < profile_count(&store->trace->sink.profile, TABLE_SHAPE);
}

void store_item_at(struct store *store, const struct tally_item *item, uint32_t thread,
		   struct entry nodes)
{
	struct tally_key key = item->key;
	struct entry entry = nodes;
	entry.count = item->count;
	entry.weight = item->weight;
	entry.shape = own_shape(store, key.metric);
	entry.access.bits = map_get(&store->trace->shape_traits, key.metric);
	entry.object = object_of(store, key.object);
	// Reports tell an access in no object from one without an address by its having one.
	entry.address = key.object == NO_OBJECT;
	add_entry(store, thread, entry);
}

void store_item(struct store *store, const struct tally_item *item)
{
	struct oplens_stream *stream = store->stream;
	struct tally_key key = item->key;
	const struct scope *scope =
		key.earlier == key.context ? map_get_pointer(&stream->scopes, key.context) : NULL;
	struct entry nodes = {.node = store_node(store, key.context),
			      .earlier = store_node(store, key.earlier)};
	if (scope)
		nodes.scope = sink_frame(store->sink, scope->module, scope->address, FRAME_CODE);
	store_item_at(store, item, cct_slot(&stream->cct, key.context)->owner >> 1, nodes);
}

void store_figures(struct store *store, const task_figures *more)
{
	const task_figures *lists[] = {&store->stream->figures, more};
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		vec_each (item, lists[i]) {
			struct figure figure = item->figure;
			figure.metric = own_shape(store, figure.metric);
			trace_push_figure(store->trace, store->sink, &item->task, figure);
		}
	}
}

void store_init(struct store *store, struct oplens_stream *stream, struct sink *sink)
{
	*store = (struct store){.stream = stream, .trace = stream->trace, .sink = sink};
	vec_extend(&store->tasks, stream->threads.count);
	vec_extend(&store->objects, stream->data.objects.count);
	shapes_for(store, EVERY_VIEW);
}

void store_deinit(struct store *store)
{
	map_free(&store->nodes);
	vec_free(&store->tasks);
	vec_free(&store->objects);
	vec_free(&store->own_shapes);
}

void store_prepare(struct oplens_stream *stream)
{
	stream_settle_fold(stream);
	autovec tally_items unfreed = {0};
	store_list_unfreed(stream, &unfreed);
	vec_each (item, &unfreed)
		tally_add(&stream->tally, item->key, item->count, item->weight);
	tally_settle(&stream->tally);
}

struct error *store_stream(struct oplens_stream *stream)
{
	cleanup(store_deinit) struct store store;
	store_init(&store, stream, &stream->trace->sink);
	store_figures(&store, &(task_figures){0});
	store_slots(&store);
	for (uint32_t id = 1; id < stream->folds.count; id++)
		store_fold(&store, intern_row(&stream->folds, id));
	store_counters(&store);
	for (size_t i = 0; i < tally_capacity(&stream->tally); i++)
		if (is_known(&store, &stream->tally.rows[i]))
			store_item(&store, &stream->tally.rows[i]);
	return store.failure;
}
