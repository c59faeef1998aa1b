// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/reuse.h"

#include "libop/analysis/code_reuse.h"
#include "libop/base/queue.h"

const struct reuse_options reuse_defaults = {{8192, 65536, 2097152, 64}, false};

enum { LINE_BITS = 6, LINES_IN_BATCH = 1 << 15, BATCHES_WAITING = 4 };

struct shard {
	const struct trace_thread *thread;
	struct code_reuse code;
	struct unit_stack data, unified;

	VEC(uint64_t) distances[2]; // in the unified stack: of code, and of data
	uint64_t first_uses[2];
};

// Lines of data, which a second thread takes through their stack while this one follows the code.
struct batch {
	struct queue_link link;
	struct shard *shard;
	VEC(uint64_t) lines;
};

struct reuse {
	struct oplens_stream *stream;
	struct reuse_totals *totals;
	struct map shards;
	struct map footprints[REUSE_KINDS]; // of a live process
	struct batch *batch;
	struct queue batches, spare;
	pthread_t helper;
	bool has_helper;
	VEC(uint64_t) unified;
	byte_vec is_data; // for each of those
};

void reuse_totals_init(struct reuse_totals *totals, struct oplens_trace *trace,
		       const struct reuse_options *options)
{
	*totals = (struct reuse_totals){.options = *options};
	uint32_t hidden = METRIC_UNSAMPLED | METRIC_HIDDEN;
	oplens_metric any = trace_metric(trace, 0, METRIC_REUSE, "", hidden);
	for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++) {
		autofree char *name = concat(METRIC_REUSE "-", reuse_names[kind], NULL);
		totals->histograms[kind] = trace_metric(trace, any, name, "", hidden);
	}
	for (enum cache cache = 0; cache < CACHES; cache++) {
		autofree char *name = concat(cache_names[cache], "-misses", NULL),
			      *key = concat(cache_names[cache], "-capacity", NULL);
		totals->misses[cache] =
			trace_metric(trace, any, name, "Misses of a fully associative LRU cache",
				     METRIC_UNSAMPLED | METRIC_AUXILIARY);
		trace_fact(trace, key, "%u", options->capacities[cache]);
	}
}

void reuse_totals_deinit(struct reuse_totals *totals)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&totals->processes, slot));) {
		for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++)
			map_free((struct map *)slot->pointer + kind);
		free(slot->pointer);
	}
	map_free(&totals->processes);
}

struct reuse *reuse_create(struct oplens_stream *stream, struct reuse_totals *totals)
{
	struct reuse *reuse = xmalloc(sizeof(*reuse));
	*reuse = (struct reuse){
		.stream = stream, .totals = totals, .batches = QUEUE_INIT, .spare = QUEUE_INIT};
	return reuse;
}

static void use_batch(struct reuse *reuse, struct batch *batch)
{
	unit_stack_count(&batch->shard->data, batch->lines.at, batch->lines.count);
	batch->lines.count = 0;
	queue_push(&reuse->spare, &batch->link);
}

static void *help(void *context)
{
	struct reuse *reuse = context;
	for (struct batch *batch; (batch = queue_pop(&reuse->batches, true));
	     queue_done(&reuse->batches))
		use_batch(reuse, batch);
	return NULL;
}

static void submit(struct reuse *reuse)
{
	struct batch *batch = take(reuse->batch);
	if (batch && !reuse->has_helper && batch->lines.count >= LINES_IN_BATCH) {
		struct error *error = thread_start(&reuse->helper, "oplens-reuse", help, reuse);
		reuse->has_helper = !error;
		error_free(error); // this thread can do it all
	}
	if (batch && reuse->has_helper) {
		queue_wait(&reuse->batches, BATCHES_WAITING);
		queue_push(&reuse->batches, &batch->link);
	} else if (batch) {
		use_batch(reuse, batch);
	}
}

static inline bool is_data(const struct oplens_access *access)
{
	return access->type != OPLENS_CODE_FLUSH && access->type != OPLENS_DATA_FLUSH;
}

static void list_data(struct reuse *reuse, struct shard *shard, const struct oplens_step *step)
{
	if (reuse->batch &&
	    (reuse->batch->shard != shard || reuse->batch->lines.count >= LINES_IN_BATCH))
		submit(reuse);
	if (!reuse->batch && !(reuse->batch = queue_pop(&reuse->spare, false)))
		reuse->batch = xcalloc(1, sizeof(*reuse->batch));
	__auto_type lines = &reuse->batch->lines;
	size_t room = reuse->stream->cursor.ahead.records + 1, count = lines->count;
	vec_reserve(lines, count + room);
	uint64_t *listed = lines->at;
	for (const struct oplens_run *run = step->runs; run < step->runs + step->count; run++) {
		const struct oplens_access *access = run->block->accesses;
		for (size_t left = run->block->access_count; left--; access++) {
			uint64_t address =
					 load_uint(run->data + access->address_at, sizeof(address)),
				 line = address >> LINE_BITS,
				 more = (address % 64 + access->size - 1) >> LINE_BITS;
			if (__builtin_expect(
				    more || (access->is_masked | (access->type > OPLENS_STORE)),
				    0)) {
				if (!is_data(access) || (access->is_masked && !address))
					continue;
				more = access->size ? more : 0;
				vec_reserve(lines, count + more + room);
				for (listed = lines->at; more--;)
					listed[count++] = line++;
			}
			listed[count++] = line;
		}
	}
	lines->count = count;
	reuse->batch->shard = shard;
}

// Only the line of each first byte counts.
static void use_unified(struct reuse *reuse, struct shard *shard, const struct oplens_step *step)
{
	size_t count = 0, room = reuse->stream->cursor.ahead.records + 1, repeats = 0;
	vec_reserve(&reuse->unified, room);
	vec_reserve(&reuse->is_data, room);
	uint64_t *lines = reuse->unified.at, last = UINT64_MAX;
	uint8_t *of_data = reuse->is_data.at;
	for (const struct oplens_run *run = step->runs; run < step->runs + step->count; run++) {
		const struct oplens_block *block = run->block;
		const struct oplens_access *access = block->accesses;
		for (size_t i = 0, left = block->access_count; i < block->instruction_count; i++) {
			if (i || oplens_is_fetch(block->instructions->type)) {
				lines[count] = block->instructions[i].address >> LINE_BITS;
				of_data[count] = false;
				bool is_new = lines[count] != last;
				last = lines[count];
				count += is_new;
				repeats += !is_new;
			}
			for (; left && access->instruction == i; left--, access++) {
				lines[count] = oplens_address(run, access) >> LINE_BITS;
				of_data[count] = true;
				count += is_data(access);
				last = UINT64_MAX;
			}
		}
	}
	unit_stack_measure(&shard->unified, lines, count);
	vec_extend(&shard->distances[0], 1);
	shard->distances[0].at[0] += repeats;
	for (size_t i = 0; i < count; i++) {
		__auto_type distances = &shard->distances[of_data[i]];
		if (__builtin_expect(lines[i] >= distances->count, 0)) {
			shard->first_uses[of_data[i]] += lines[i] == LRU_COLD;
			if (lines[i] == LRU_COLD)
				continue;
			vec_extend(distances, lines[i] + 1);
		}
		distances->at[lines[i]]++;
	}
}

static struct unit_stack *stack_of(struct shard *shard, enum reuse_kind kind)
{
	return kind < REUSE_DATA    ? &shard->code.stacks[kind]
	       : kind == REUSE_DATA ? &shard->data
				    : &shard->unified;
}

static uint64_t add_units(struct map *set, uint64_t group, uint64_t units)
{
	uint64_t known = map_get(set, group);
	if (units)
		map_put(set, group, known | units);
	return __builtin_popcountll(units & ~known);
}

// Adds a shard's footprint to the set of its process, and returns how much of it is new there.
static uint64_t add_footprint(struct map *set, struct shard *shard, enum reuse_kind kind)
{
	const struct unit_stack *stack = stack_of(shard, kind);
	const struct map *keys =
		kind == REUSE_INSTRUCTION ? &shard->code.instructions : &stack->groups;
	uint64_t added = 0;
	for (struct map_slot *slot = NULL; (slot = map_next(keys, slot));) {
		uint64_t units = 0;
		for (size_t i = 0; kind != REUSE_INSTRUCTION && i < 64; i++)
			units |= (uint64_t)(stack->lru.stamps.at[slot->value - 1 + i] != 0) << i;
		added += kind == REUSE_INSTRUCTION
				 ? add_units(set, slot->key / 64, UINT64_C(1) << slot->key % 64)
				 : add_units(set, slot->key, units);
	}
	// A unit has no stamp while it is in the front.
	for (const uint64_t *unit = stack->front; unit < stack->front + FRONT_UNITS; unit++)
		if (*unit)
			added += add_units(set, (*unit - 1) / 64, UINT64_C(1) << (*unit - 1) % 64);
	return added;
}

// The figures of one shard, as they are listed.
struct listing {
	const struct reuse_totals *totals;
	struct trace_task task;
	uint32_t core;
	task_figures *figures;
};

static void add_bin(const struct listing *to, enum reuse_kind kind, uint64_t index, uint64_t amount)
{
	if (amount)
		vec_push(to->figures,
			 {to->task, {to->totals->histograms[kind], to->core, index, amount}});
}

static void list_shard(struct reuse *reuse, struct shard *shard, struct map footprints[REUSE_KINDS],
		       task_figures *figures)
{
	struct oplens_stream *stream = reuse->stream;
	struct listing to = {reuse->totals, shard->thread->task,
			     stream_is_by_core(stream) ? stream->source->number : 0, figures};
	to.task.tid = to.core ? 0 : to.task.tid;
	add_bin(&to, REUSE_UNIFIED_DATA, REUSE_FIRST_USES, shard->first_uses[1]);
	for (enum reuse_kind kind = 0; kind <= REUSE_UNIFIED; kind++) {
		uint64_t bins[REUSE_BINS + 1];
		if (kind < REUSE_DATA)
			code_reuse_bins(&shard->code, kind, bins);
		else
			unit_stack_bins(stack_of(shard, kind), bins);
		if (kind == REUSE_UNIFIED)
			bins[REUSE_BINS] = shard->first_uses[0] + shard->first_uses[1];
		for (size_t bin = 0; bin < REUSE_BINS; bin++)
			add_bin(&to, kind, bin, bins[bin]);
		add_bin(&to, kind, REUSE_FIRST_USES, bins[REUSE_BINS]);
		add_bin(&to, kind, REUSE_NEW_TO_PROCESS,
			add_footprint(&footprints[kind], shard, kind));
	}
	for (int of_data = 0; of_data < 2; of_data++) {
		vec_each (count, &shard->distances[of_data]) {
			size_t distance = count - shard->distances[of_data].at;
			add_bin(&to, REUSE_UNIFIED, distance, *count);
			add_bin(&to, REUSE_UNIFIED_DATA, distance, of_data ? *count : 0);
		}
	}
}

static void wait_for_helper(struct reuse *reuse)
{
	submit(reuse);
	queue_wait(&reuse->batches, 0);
}

void reuse_list_unsettled(struct reuse *reuse, task_figures *figures)
{
	wait_for_helper(reuse);
	struct map footprints[REUSE_KINDS] = {0};
	for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++)
		map_copy(&footprints[kind], &reuse->footprints[kind]);
	for (struct map_slot *slot = NULL; (slot = map_next(&reuse->shards, slot));)
		list_shard(reuse, slot->pointer, footprints, figures);
	for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++)
		map_free(&footprints[kind]);
}

// In a saved trace, the threads of a process are in many streams.
static void list_saved_shard(struct reuse *reuse, struct shard *shard)
{
	struct map *processes = &reuse->totals->processes;
	uint32_t pid = shard->thread->task.pid;
	TRACE_LOCKED(reuse->stream->trace);
	if (!map_get(processes, pid))
		map_put_pointer(processes, pid, xcalloc(REUSE_KINDS, sizeof(struct map)));
	list_shard(reuse, shard, map_get_pointer(processes, pid), &reuse->stream->figures);
}

static void end_shard(struct reuse *reuse, struct shard *shard)
{
	wait_for_helper(reuse);
	if (reuse->stream->source->live_pid)
		list_shard(reuse, shard, reuse->footprints, &reuse->stream->figures);
	else
		list_saved_shard(reuse, shard);
	vec_free(&shard->distances[0]);
	vec_free(&shard->distances[1]);
	code_reuse_deinit(&shard->code);
	unit_stack_deinit(&shard->data);
	unit_stack_deinit(&shard->unified);
	free(shard);
}

void reuse_destroy(struct reuse *reuse)
{
	if (!reuse)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&reuse->shards, slot));)
		end_shard(reuse, slot->pointer);
	queue_close(&reuse->batches);
	if (reuse->has_helper)
		pthread_join(reuse->helper, NULL);
	for (struct batch *batch; (batch = queue_pop(&reuse->spare, false)); free(batch))
		vec_free(&batch->lines);
	vec_free(&reuse->unified);
	vec_free(&reuse->is_data);
	map_free(&reuse->shards);
	for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++)
		map_free(&reuse->footprints[kind]);
	free(reuse);
}

void reuse_take(struct reuse *reuse, const struct oplens_step *step)
{
	struct oplens_stream *stream = reuse->stream;
	bool ends = step->record.type == OPLENS_THREAD_EXIT && !stream_is_by_core(stream);
	if (step->record.type != OPLENS_RUNS && !ends)
		return;
	uint64_t number = oplens_query(stream, OPLENS_SHARD);
	struct shard *shard = map_get_pointer(&reuse->shards, number);
	if (ends) {
		if (map_remove(&reuse->shards, number))
			end_shard(reuse, shard);
		return;
	}
	if (!shard) {
		shard = xcalloc(1, sizeof(*shard));
		shard->thread = stream->thread;
		map_put_pointer(&reuse->shards, number, shard);
	}
	code_reuse_take(&shard->code, stream, reuse->totals, step);
	list_data(reuse, shard, step);
	if (reuse->totals->options.unified)
		use_unified(reuse, shard, step);
}
