// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/reuse.h"

#include "libop/analysis/lru.h"

const struct reuse_options reuse_defaults = {{8192, 65536, 2097152, 64}, false};

static const unsigned unit_bits[REUSE_KINDS] = {
	[REUSE_LINE] = 6, [REUSE_PAGE] = 12, [REUSE_HUGE_PAGE] = 21, [REUSE_DATA] = 6};

// Instructions that have always run together. Blocks that overlap share theirs.
struct atom {
	uint32_t size, rest; // if it has been split, the atom that follows
};

// What a run of a block does to each stack. `steps` has its atoms, and then its units of code.
struct plan {
	uint16_t instructions, counts[REUSE_DATA];
	uint16_t fetches[REUSE_DATA]; // an instruction that straddles two units counts in both
	struct {
		uint32_t item, size;
	} steps[];
};

struct stack {
	struct lru lru;
	struct map groups; // 64 adjacent units, to the first of their items plus 1
	uint32_t top;	   // the item that was used last, plus 1
	uint64_t bins[REUSE_BINS + 1], uses;
};

struct shard {
	const struct trace_thread *thread;
	struct stack stacks[REUSE_KINDS];
	VEC(struct atom) atoms;
	struct map instructions; // an address, to its first atom plus 1 << 32 | its place in that
	VEC(struct plan *) plans;
	VEC(uint64_t) distances[2]; // in the unified stack: of code, and of data
};

struct reuse {
	struct oplens_stream *stream;
	struct reuse_totals *totals;
	struct map shards;
	struct map footprints[REUSE_KINDS]; // of a live process
	uint32_t least_capacity;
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
	struct reuse *reuse = xcalloc(1, sizeof(*reuse));
	const uint32_t *capacities = totals->options.capacities;
	reuse->stream = stream;
	reuse->totals = totals;
	reuse->least_capacity =
		MIN(capacities[CACHE_L1I], MIN(capacities[CACHE_L2], capacities[CACHE_L3]));
	return reuse;
}

static __attribute__((noinline)) uint64_t add_group(struct stack *stack, uint64_t group)
{
	uint64_t first = stack->lru.stamps.count + 1;
	map_put(&stack->groups, group, first);
	vec_extend(&stack->lru.stamps, stack->lru.stamps.count + 64);
	return first;
}

static inline uint32_t item_of(struct stack *stack, uint64_t unit)
{
	uint64_t first = map_get(&stack->groups, unit / 64);
	return (__builtin_expect(first != 0, 1) ? first : add_group(stack, unit / 64)) - 1 +
	       unit % 64;
}

static uint32_t add_atom(struct shard *shard, struct atom atom, uint32_t stamp)
{
	vec_push(&shard->atoms, atom);
	vec_push(&shard->stacks[REUSE_INSTRUCTION].lru.stamps, stamp);
	return shard->atoms.count - 1;
}

// Returns the atom that now begins `place` instructions into the chain that begins with `id`.
static uint32_t split(struct shard *shard, uint32_t id, uint32_t place)
{
	for (; place >= shard->atoms.at[id].size; id = shard->atoms.at[id].rest) {
		place -= shard->atoms.at[id].size;
		if (!shard->atoms.at[id].rest)
			return 0;
	}
	if (!place)
		return id;
	struct atom whole = shard->atoms.at[id];
	uint32_t stamp = shard->stacks[REUSE_INSTRUCTION].lru.stamps.at[id];
	uint32_t rest = add_atom(shard, (struct atom){whole.size - place, whole.rest},
				 stamp ? stamp + place : 0);
	shard->atoms.at[id] = (struct atom){place, rest};
	return rest;
}

static void plan_atoms(struct shard *shard, struct plan *plan,
		       const struct oplens_instruction *instructions)
{
	for (uint32_t first = 0, end; first < plan->instructions; first = end) {
		uint64_t known = map_get(&shard->instructions, instructions[first].address);
		for (end = first + 1; end < plan->instructions &&
				      map_get(&shard->instructions, instructions[end].address) ==
					      (known ? known + end - first : 0);)
			end++;
		uint32_t id;
		if (known) {
			split(shard, (known >> 32) - 1, (uint32_t)known + end - first);
			id = split(shard, (known >> 32) - 1, (uint32_t)known);
		} else {
			id = add_atom(shard, (struct atom){end - first, 0}, 0);
			for (uint32_t i = first; i < end; i++)
				map_put(&shard->instructions, instructions[i].address,
					map_key(id + 1, i - first));
		}
		plan->steps[plan->counts[REUSE_INSTRUCTION]].item = id;
		plan->steps[plan->counts[REUSE_INSTRUCTION]++].size = end - first;
	}
}

static __attribute__((noinline)) struct plan *make_plan(struct shard *shard,
							const struct oplens_block *block)
{
	bool continues = !oplens_is_fetch(block->instructions->type);
	const struct oplens_instruction *instructions = block->instructions + continues;
	size_t count = block->instruction_count - continues;
	struct plan *plan = xcalloc(1, sizeof(*plan) + (1 + 3 * 5) * count * sizeof(*plan->steps));
	plan->instructions = count;
	plan_atoms(shard, plan, instructions);
	size_t steps = plan->counts[REUSE_INSTRUCTION];
	for (enum reuse_kind kind = REUSE_LINE; kind < REUSE_DATA; kind++) {
		for (size_t i = 0; i < count; i++) {
			uint64_t first = instructions[i].address >> unit_bits[kind],
				 last = (instructions[i].address + MAX(instructions[i].length, 1) -
					 1) >>
					unit_bits[kind];
			for (uint64_t unit = first; unit <= last; unit++, plan->fetches[kind]++) {
				uint32_t item = item_of(&shard->stacks[kind], unit);
				if (plan->counts[kind] && plan->steps[steps - 1].item == item)
					continue;
				plan->steps[steps++].item = item;
				plan->counts[kind]++;
			}
		}
	}
	vec_extend(&shard->plans, block->id + 1);
	return shard->plans.at[block->id] =
		       xrealloc(plan, sizeof(*plan) + steps * sizeof(*plan->steps));
}

static __attribute__((noinline)) void count_miss(struct reuse *reuse, const struct lru *lru,
						 enum cache cache, oplens_context context)
{
	oplens_add(reuse->stream, reuse->totals->misses[cache], context,
		   lru_context_at(lru, reuse->totals->options.capacities[cache]), 0, 1);
}

static inline __attribute__((always_inline)) void use_instructions(struct reuse *reuse,
								   struct shard *shard,
								   const struct plan *plan,
								   oplens_context context)
{
	struct stack *stack = &shard->stacks[REUSE_INSTRUCTION];
	uint32_t farthest = 0;
	oplens_context next = context;
	for (size_t i = 0; i < plan->counts[REUSE_INSTRUCTION]; i++) {
		for (uint32_t id = plan->steps[i].item, left = plan->steps[i].size; left;) {
			struct atom atom = shard->atoms.at[id];
			uint32_t distance = lru_use(&stack->lru, id, atom.size, next);
			stack->bins[reuse_bin(distance)] += atom.size;
			farthest = MAX(farthest, distance);
			left -= atom.size;
			next += atom.size;
			id = atom.rest;
		}
	}
	if (farthest < reuse->least_capacity)
		return;
	for (enum cache cache = 0; cache < CACHE_ITLB; cache++)
		if (MIN(farthest, stack->lru.live - 1) >= reuse->totals->options.capacities[cache])
			count_miss(reuse, &stack->lru, cache, context);
}

static inline __attribute__((always_inline)) void
use_code(struct reuse *reuse, struct shard *shard, const struct plan *plan, oplens_context context)
{
	size_t step = plan->counts[REUSE_INSTRUCTION];
#pragma GCC unroll 3
	for (enum reuse_kind kind = REUSE_LINE; kind < REUSE_DATA; kind++) {
		struct stack *stack = &shard->stacks[kind];
		stack->uses += plan->fetches[kind];
		for (size_t i = 0; i < plan->counts[kind]; i++) {
			uint32_t item = plan->steps[step++].item;
			if (kind != REUSE_LINE && item + 1 == stack->top) {
				if (kind == REUSE_PAGE)
					stack->lru.contexts[stack->lru.now - 1] = context;
				continue;
			}
			stack->top = item + 1;
			uint32_t distance =
				lru_use(&stack->lru, item, 1, kind == REUSE_PAGE ? context : 0);
			stack->bins[reuse_bin(distance)]++;
			if (kind == REUSE_PAGE && distance != LRU_COLD &&
			    distance >= reuse->totals->options.capacities[CACHE_ITLB])
				count_miss(reuse, &stack->lru, CACHE_ITLB, context);
		}
	}
}

static inline bool is_data(const struct oplens_access *access)
{
	return access->type != OPLENS_CODE_FLUSH && access->type != OPLENS_DATA_FLUSH;
}

static inline __attribute__((always_inline)) void use_data(struct reuse *reuse, struct shard *shard)
{
	struct stack *stack = &shard->stacks[REUSE_DATA];
	size_t count;
	const struct oplens_touch *touches = oplens_touches(reuse->stream, &count);
	for (const struct oplens_touch *touch = touches; touch < touches + count; touch++) {
		uint64_t line = touch->address >> unit_bits[REUSE_DATA],
			 last = (touch->address + MAX(touch->access->size, 1) - 1) >>
				unit_bits[REUSE_DATA];
		for (; line <= last && is_data(touch->access); line++) {
			uint32_t item = item_of(stack, line);
			stack->bins[reuse_bin(lru_use(&stack->lru, item, 1, 0))]++;
		}
	}
}

static inline __attribute__((always_inline)) void use_unified(struct shard *shard, uint64_t address,
							      bool of_data)
{
	struct stack *stack = &shard->stacks[REUSE_UNIFIED];
	uint32_t item = item_of(stack, address >> 6), distance = lru_use(&stack->lru, item, 1, 0);
	stack->bins[REUSE_BINS] += distance == LRU_COLD;
	shard->stacks[REUSE_UNIFIED_DATA].bins[REUSE_BINS] += distance == LRU_COLD && of_data;
	if (distance == LRU_COLD)
		return;
	if (distance >= shard->distances[of_data].count)
		vec_extend(&shard->distances[of_data], distance + 1);
	shard->distances[of_data].at[distance]++;
}

// Only the line of each first byte counts.
static inline __attribute__((always_inline)) void use_all_lines(struct shard *shard,
								const struct oplens_run *run)
{
	const struct oplens_block *block = run->block;
	uint64_t line = UINT64_MAX;
	for (size_t i = 0, next = 0; i < block->instruction_count; i++) {
		uint64_t address = block->instructions[i].address;
		if (address >> 6 == line) {
			shard->distances[0].at[0]++;
		} else if (oplens_is_fetch(block->instructions[i].type)) {
			use_unified(shard, address, false);
			line = address >> 6;
		}
		for (; next < block->access_count && block->accesses[next].instruction == i;
		     next++) {
			line = UINT64_MAX;
			if (is_data(&block->accesses[next]))
				use_unified(shard, oplens_address(run, &block->accesses[next]),
					    true);
		}
	}
}

__attribute__((target_clones("avx2", "default"))) static void
take_runs(struct reuse *reuse, struct shard *shard, const struct oplens_step *step)
{
	for (const struct oplens_run *run = step->runs; run < step->runs + step->count; run++) {
		uint32_t id = run->block->id;
		const struct plan *plan = id < shard->plans.count && shard->plans.at[id]
						  ? shard->plans.at[id]
						  : make_plan(shard, run->block);
		oplens_context context =
			run->context + run->block->instruction_count - plan->instructions;
		use_instructions(reuse, shard, plan, context);
		use_code(reuse, shard, plan, context);
	}
	use_data(reuse, shard);
	for (size_t i = 0; reuse->totals->options.unified && i < step->count; i++)
		use_all_lines(shard, &step->runs[i]);
}

static uint64_t add_units(struct map *set, uint64_t group, uint64_t units)
{
	uint64_t known = map_get(set, group);
	if (units)
		map_put(set, group, known | units);
	return __builtin_popcountll(units & ~known);
}

// How much of a shard's footprint is new to its process.
static uint64_t add_footprint(struct reuse *reuse, const struct shard *shard, enum reuse_kind kind)
{
	struct reuse_totals *totals = reuse->totals;
	TRACE_LOCKED(reuse->stream->trace);
	struct map *sets = reuse->footprints;
	if (!reuse->stream->source->live_pid) {
		uint32_t pid = shard->thread->task.pid;
		if (!map_get(&totals->processes, pid))
			map_put_pointer(&totals->processes, pid,
					xcalloc(REUSE_KINDS, sizeof(*sets)));
		sets = map_get_pointer(&totals->processes, pid);
	}
	const struct stack *stack = &shard->stacks[kind];
	const struct map *keys = kind == REUSE_INSTRUCTION ? &shard->instructions : &stack->groups;
	uint64_t added = 0;
	for (struct map_slot *slot = NULL; (slot = map_next(keys, slot));) {
		uint64_t units = 0;
		for (size_t i = 0; kind != REUSE_INSTRUCTION && i < 64; i++)
			units |= (uint64_t)(stack->lru.stamps.at[slot->value - 1 + i] != 0) << i;
		added += kind == REUSE_INSTRUCTION ? add_units(&sets[kind], slot->key / 64,
							       UINT64_C(1) << slot->key % 64)
						   : add_units(&sets[kind], slot->key, units);
	}
	return added;
}

static void add_bin(struct reuse *reuse, const struct shard *shard, enum reuse_kind kind,
		    uint64_t index, uint64_t amount)
{
	struct oplens_stream *stream = reuse->stream;
	struct trace_task task = shard->thread->task;
	uint32_t core = stream_is_by_core(stream) ? stream->source->number : 0;
	task.tid = core ? 0 : task.tid;
	if (amount)
		trace_add_figure(
			stream->trace, &task,
			(struct figure){reuse->totals->histograms[kind], core, index, amount});
}

static void end_shard(struct reuse *reuse, struct shard *shard)
{
	for (enum reuse_kind kind = 0; kind < REUSE_KINDS; kind++) {
		struct stack *stack = &shard->stacks[kind];
		// Fetches that were not looked up were from the unit of the one before.
		for (size_t bin = 0; stack->uses && bin <= REUSE_BINS; bin++)
			stack->uses -= stack->bins[bin];
		stack->bins[0] += stack->uses;
		for (size_t bin = 0; bin < REUSE_BINS; bin++)
			add_bin(reuse, shard, kind, bin, stack->bins[bin]);
		add_bin(reuse, shard, kind, REUSE_FIRST_USES, stack->bins[REUSE_BINS]);
		add_bin(reuse, shard, kind, REUSE_NEW_TO_PROCESS,
			add_footprint(reuse, shard, kind));
		lru_deinit(&stack->lru);
		map_free(&stack->groups);
	}
	for (int of_data = 0; of_data < 2; of_data++) {
		vec_each (count, &shard->distances[of_data]) {
			size_t distance = count - shard->distances[of_data].at;
			add_bin(reuse, shard, REUSE_UNIFIED, distance, *count);
			add_bin(reuse, shard, REUSE_UNIFIED_DATA, distance, of_data ? *count : 0);
		}
		vec_free(&shard->distances[of_data]);
	}
	vec_each (plan, &shard->plans)
		free(*plan);
	vec_free(&shard->plans);
	vec_free(&shard->atoms);
	map_free(&shard->instructions);
	free(shard);
}

void reuse_destroy(struct reuse *reuse)
{
	if (!reuse)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&reuse->shards, slot));)
		end_shard(reuse, slot->pointer);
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
		shard->stacks[REUSE_INSTRUCTION].lru.keeps_contexts = true;
		shard->stacks[REUSE_PAGE].lru.keeps_contexts = true;
		add_atom(shard, (struct atom){0}, 0);
		vec_extend(&shard->distances[0], 1);
		map_put_pointer(&reuse->shards, number, shard);
	}
	take_runs(reuse, shard, step);
}
