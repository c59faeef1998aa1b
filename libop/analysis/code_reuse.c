// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/code_reuse.h"

#include "libop/arch/vectors.h"

static const unsigned unit_bits[REUSE_DATA] = {
	[REUSE_LINE] = 6, [REUSE_PAGE] = 12, [REUSE_HUGE_PAGE] = 21};

enum { USUAL_LINES = 2 };

// What a run of a block does to the stacks. Its units of each size are adjacent.
struct plan {

	uint32_t page; // the item of its page plus 1, if it has only one
	uint16_t instructions, span_count;
	uint16_t counts[REUSE_DATA];
	uint16_t fetches[REUSE_DATA]; // an instruction that straddles two units counts in both
	bool continues;
	// Its spans of atoms, each an atom << 32 | a size; then its lines, and the items of its
	// pages.
	uint64_t steps[];
};

void code_reuse_deinit(struct code_reuse *code)
{
	for (enum reuse_kind kind = 0; kind < REUSE_DATA; kind++)
		unit_stack_deinit(&code->stacks[kind]);
	vec_each (plan, &code->plans)
		free(*plan);
	vec_free(&code->plans);
	vec_free(&code->atoms);
	vec_free(&code->lines);
	map_free(&code->instructions);
}

static uint32_t add_atom(struct code_reuse *code, struct atom atom, uint32_t stamp)
{
	vec_push(&code->atoms, atom);
	vec_push(&code->stacks[REUSE_INSTRUCTION].lru.stamps, stamp);
	return code->atoms.count - 1;
}

// Returns the atom that now begins `place` instructions into the chain that begins with `id`.
static uint32_t split(struct code_reuse *code, uint32_t id, uint32_t place)
{
	for (; place >= code->atoms.at[id].size; id = code->atoms.at[id].rest) {
		place -= code->atoms.at[id].size;
		if (!code->atoms.at[id].rest)
			return 0;
	}
	if (!place)
		return id;
	struct atom whole = code->atoms.at[id];
	uint32_t stamp = code->stacks[REUSE_INSTRUCTION].lru.stamps.at[id];
	uint32_t rest = add_atom(code, (struct atom){whole.size - place, whole.rest},
				 stamp ? stamp + place : 0);
	code->atoms.at[id] = (struct atom){place, rest};
	return rest;
}

static void plan_atoms(struct code_reuse *code, struct plan *plan,
		       const struct oplens_instruction *instructions)
{
	for (uint32_t first = 0, end; first < plan->instructions; first = end) {
		uint64_t known = map_get(&code->instructions, instructions[first].address);
		for (end = first + 1; end < plan->instructions &&
				      map_get(&code->instructions, instructions[end].address) ==
					      (known ? known + end - first : 0);)
			end++;
		uint32_t id;
		if (known) {
			split(code, known >> 32, (uint32_t)known + end - first);
			id = split(code, known >> 32, (uint32_t)known);
		} else {
			id = add_atom(code, (struct atom){end - first, 0}, 0);
			for (uint32_t i = first; i < end; i++)
				map_put(&code->instructions, instructions[i].address,
					map_key(id, i - first));
		}
		plan->steps[plan->span_count++] = map_key(id, end - first);
	}
}

static __attribute__((noinline)) const struct plan *make_plan(struct code_reuse *code,
							      const struct oplens_block *block)
{
	if (!code->atoms.count)
		add_atom(code, (struct atom){0}, 0);
	bool continues = !oplens_is_fetch(block->instructions->type);
	const struct oplens_instruction *instructions = block->instructions + continues;
	size_t count = block->instruction_count - continues;
	struct plan *plan =
		xcalloc(1, sizeof(*plan) + (16 * count + USUAL_LINES) * sizeof(*plan->steps));
	plan->instructions = count;
	plan->continues = continues;
	plan_atoms(code, plan, instructions);
	size_t steps = plan->span_count;
	for (enum reuse_kind kind = REUSE_LINE; kind < REUSE_DATA; kind++) {
		for (size_t i = 0; i < count; i++) {
			uint64_t first = instructions[i].address >> unit_bits[kind],
				 last = (instructions[i].address + MAX(instructions[i].length, 1) -
					 1) >>
					unit_bits[kind];
			for (uint64_t unit = first; unit <= last; unit++, plan->fetches[kind]++) {
				if (plan->counts[kind] && plan->steps[steps - 1] == unit)
					continue;
				plan->steps[steps++] = unit;
				plan->counts[kind]++;
			}
		}
		for (size_t i = steps - plan->counts[kind]; kind != REUSE_LINE && i < steps; i++)
			plan->steps[i] = unit_stack_item(&code->stacks[kind], plan->steps[i]);
		if (kind == REUSE_PAGE && plan->counts[kind] == 1)
			plan->page = plan->steps[steps - 1] + 1;
	}
	return code->plans.at[block->id] =
		       xrealloc(plan, sizeof(*plan) + (steps + USUAL_LINES) * sizeof(*plan->steps));
}

// What the uses of one step share.
struct pass {
	struct code_reuse *code;
	struct oplens_stream *stream;
	const struct reuse_totals *totals;
	const struct oplens_step *step;
};

static __attribute__((noinline)) void count_misses(const struct pass *pass, const struct lru *lru,
						   enum cache cache, enum cache end,
						   uint32_t distance, oplens_context context)
{
	const uint32_t *capacities = pass->totals->options.capacities;
	if (distance == LRU_COLD)
		distance = lru_depth(&lru->core) - 1;
	for (; cache < end; cache++)
		if (distance >= capacities[cache])
			oplens_add(pass->stream, pass->totals->misses[cache], context,
				   lru_context_at(&lru->core, capacities[cache]), 0, 1);
}

HOT_LOOP static void use_pages(const struct pass *pass, const struct plan *plan,
			       oplens_context context)
{
	struct code_reuse *code = pass->code;
	const uint64_t *item = plan->steps + plan->span_count + plan->counts[REUSE_LINE];
	for (enum reuse_kind kind = REUSE_PAGE; kind < REUSE_DATA; kind++) {
		struct unit_stack *stack = &code->stacks[kind];
		for (size_t i = 0; i < plan->counts[kind]; i++, item++) {
			if (kind == REUSE_HUGE_PAGE && *item + 1 == code->tops[kind])
				continue;
			code->tops[kind] = *item + 1;
			uint32_t distance = lru_use(&stack->lru.core, *item, 1,
						    kind == REUSE_PAGE ? context : 0);
			stack->bins[reuse_bin(distance)]++;
			if (kind == REUSE_PAGE && distance != LRU_COLD &&
			    distance >= pass->totals->options.capacities[CACHE_ITLB])
				count_misses(pass, &stack->lru, CACHE_ITLB, CACHES, distance,
					     context);
		}
	}
}

LRU_INLINE void use_atoms(const struct pass *pass, struct lru_core lru, unsigned wide_levels)
{
	struct unit_stack *stack = &pass->code->stacks[REUSE_INSTRUCTION];
	const struct atom *atoms = pass->code->atoms.at;
	const uint32_t *capacities = pass->totals->options.capacities;
	uint32_t least =
		MIN(capacities[CACHE_L1I], MIN(capacities[CACHE_L2], capacities[CACHE_L3]));
	lru.wide_levels = wide_levels;
	for (const struct oplens_run *run = pass->step->runs, *end = run + pass->step->count;
	     run < end; run++) {
		const struct plan *plan = pass->code->plans.at[run->block->id];
		oplens_context next = run->context + plan->continues;
		uint32_t farthest = 0;
		for (const uint64_t *span = plan->steps; span < plan->steps + plan->span_count;
		     span++) {
			uint32_t id = *span >> 32, last = next + (uint32_t)*span;
			do {
				struct atom atom = atoms[id];
				if (!next || !atom.size)
					__builtin_unreachable();
				uint32_t distance = lru_use(&lru, id, atom.size, next);
				stack->bins[reuse_bin(distance)] += atom.size;
				farthest = MAX(farthest, distance);
				next += atom.size;
				id = atom.rest;
			} while (next != last);
		}
		if (farthest >= least) {
			stack->lru.core.now = lru.now;
			count_misses(pass, &stack->lru, CACHE_L1I, CACHE_ITLB, farthest,
				     run->context + plan->continues);
		}
	}
	stack->lru.core.now = lru.now;
}

HOT_LOOP static void use_instructions(const struct pass *pass, size_t instructions)
{
	struct lru_core lru = lru_prepare(&pass->code->stacks[REUSE_INSTRUCTION].lru, instructions);
	if (lru.wide_levels == 0)
		use_atoms(pass, lru, 0);
	else if (lru.wide_levels == 1)
		use_atoms(pass, lru, 1);
	else
		use_atoms(pass, lru, lru.wide_levels);
}

void code_reuse_take(struct code_reuse *code, struct oplens_stream *stream,
		     const struct reuse_totals *totals, const struct oplens_step *step)
{
	struct pass pass = {code, stream, totals, step};
	struct lru *pages = &code->stacks[REUSE_PAGE].lru;
	size_t instructions = stream->cursor.ahead.instructions, most_lines = 5 * instructions;
	pages->keeps_contexts = code->stacks[REUSE_INSTRUCTION].lru.keeps_contexts = true;
	lru_prepare(pages, 2 * step->count + instructions / 4);
	lru_prepare(&code->stacks[REUSE_HUGE_PAGE].lru, 2 * step->count + instructions / 4);
	vec_extend(&code->plans, stream->blocks.all.count);
	vec_reserve(&code->lines, most_lines + USUAL_LINES);
	uint64_t *line = code->lines.at, fetches[REUSE_DATA] = {0};
	for (const struct oplens_run *run = step->runs, *end = run + step->count; run < end;
	     run++) {
		const struct plan *plan = code->plans.at[run->block->id];
		if (__builtin_expect(!plan, 0))
			plan = make_plan(code, run->block);
		for (enum reuse_kind kind = REUSE_LINE; kind < REUSE_DATA; kind++)
			fetches[kind] += plan->fetches[kind];
		const uint64_t *lines = plan->steps + plan->span_count;
		memcpy(line, lines, USUAL_LINES * sizeof(*line));
		for (size_t more = USUAL_LINES;
		     __builtin_expect(more < plan->counts[REUSE_LINE], 0); more++)
			line[more] = lines[more];
		line += plan->counts[REUSE_LINE];
		// The page that was also the last one stays where it is.
		if (plan->page == code->tops[REUSE_PAGE] && plan->page)
			pages->core.contexts[pages->core.now - 1] = run->context + plan->continues;
		else
			use_pages(&pass, plan, run->context + plan->continues);
	}
	for (enum reuse_kind kind = REUSE_LINE; kind < REUSE_DATA; kind++)
		code->fetches[kind] += fetches[kind];
	unit_stack_count(&code->stacks[REUSE_LINE], code->lines.at, line - code->lines.at);
	use_instructions(&pass, instructions);
}

// Fetches that were not looked up were from the unit of the one before.
void code_reuse_bins(const struct code_reuse *code, enum reuse_kind kind,
		     uint64_t ret[REUSE_BINS + 1])
{
	unit_stack_bins(&code->stacks[kind], ret);
	if (kind == REUSE_INSTRUCTION)
		return;
	ret[0] = code->fetches[kind];
	for (size_t bin = 1; bin <= REUSE_BINS; bin++)
		ret[0] -= ret[bin];
}
