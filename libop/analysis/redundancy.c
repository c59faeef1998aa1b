// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/redundancy.h"

#include "libop/analysis/owners.h"
#include "libop/analysis/scopes.h"
#include "libop/arch/vectors.h"

// What was last loaded from 8 bytes.
struct word {
	uint8_t value[8];
	uint32_t quads[2];
	uint64_t time; // of the last load of its first byte
};

// The last load from an object.
struct last_load {
	uint64_t address;
	oplens_context context;
	uint32_t size;
	uint8_t value[32];
};

// What is the same at each run of a load.
struct static_load {
	uint32_t address_at, value_at;
	uint8_t size, instruction, element;
	uint8_t way; // its size if there is a short way for it, or else 0
	bool is_frame_slot, is_masked;
};

// The bytes that a context has lately loaded from an object. Most loads only add to one of these.
struct load_sum {
	uint64_t key;		  // the object << 32 | the context
	struct last_load *last;	  // NULL unless the object has spatial redundancy
	uint64_t fresh, repeated; // not redundant; and redundant with the context itself
	oplens_metric shapes[2];  // of bytes that are not redundant, and of those that are
	bool has_scope;
};

enum { WORDS_IN_PAGE = PAGE_BYTES / 8, LOAD_SUMS = 1 << 13, LEAST_SWEEP = 1 << 20 };

struct redundancy {
	struct oplens_stream *stream;
	const struct waste_options *options;
	struct waste_shapes shapes;
	struct quad_pool pool;
	size_t next_sweep;
	VEC(struct last_load *) objects;
	VEC(struct static_load) loads;
	VEC(struct { uint32_t first, end; }) loads_of; // by block
	struct scopes scopes;
	struct shadow words;
	struct load_sum sums[LOAD_SUMS];
};

struct redundancy *redundancy_create(struct oplens_stream *stream,
				     const struct waste_options *options,
				     const struct waste_shapes *shapes)
{
	struct redundancy *state = xcalloc(1, sizeof(*state));
	state->stream = state->scopes.stream = stream;
	state->options = options;
	state->shapes = *shapes;
	state->words.page_size = WORDS_IN_PAGE * sizeof(struct word);
	state->next_sweep = LEAST_SWEEP;

	return state;
}

// Of its fresh bytes, or of its repeated ones.
static struct tally_item item_of(const struct load_sum *sum, bool is_repeated)
{
	oplens_context context = sum->key;
	uint64_t bytes = is_repeated ? sum->repeated : sum->fresh;
	return (struct tally_item){
		{sum->shapes[is_repeated], context, is_repeated ? context : 0, sum->key >> 32},
		bytes,
		bytes};
}

static void flush_sum(struct redundancy *state, const struct load_sum *sum)
{
	for (int is_repeated = 0; is_repeated < 2; is_repeated++) {
		struct tally_item item = item_of(sum, is_repeated);
		if (item.count)
			tally_add(&state->stream->tally, item.key, item.count, item.weight);
	}
}

void redundancy_list_unsettled(const struct redundancy *state, tally_items *items)
{
	for (size_t i = 0; i < LOAD_SUMS; i++)
		for (int is_repeated = 0; is_repeated < 2; is_repeated++)
			if (item_of(&state->sums[i], is_repeated).count)
				vec_push(items, item_of(&state->sums[i], is_repeated));
}

void redundancy_destroy(struct redundancy *state)
{
	if (!state)
		return;
	for (size_t i = 0; i < LOAD_SUMS; i++)
		flush_sum(state, &state->sums[i]);
	shadow_deinit(&state->words);
	quad_pool_deinit(&state->pool);
	vec_each (last, &state->objects)
		free(*last);
	vec_free(&state->objects);
	vec_free(&state->loads);
	vec_free(&state->loads_of);
	scopes_deinit(&state->scopes);
	free(state);
}

static void add_loads(struct redundancy *state)
{
	const struct blocks *blocks = &state->stream->blocks;
	for (size_t id = state->loads_of.count; id < blocks->all.count; id++) {
		const struct oplens_block *block = &blocks->all.at[id]->public;
		uint32_t first = state->loads.count;
		for (size_t i = 0; i < block->access_count; i++) {
			const struct oplens_access *access = &block->accesses[i];
			if (access->type == OPLENS_LOAD && access_has_value(access))
				vec_push(&state->loads,
					 {access->address_at, access->value_at, access->size,
					  access->instruction, access->element,
					  access->is_masked ? 0 : access->size,
					  access->is_frame_slot, access->is_masked});
		}
		vec_push(&state->loads_of, {first, state->loads.count});
	}
}

#define INLINE static inline __attribute__((always_inline))

INLINE struct word *word_at(struct redundancy *state, uint64_t address)
{
	return (struct word *)shadow_page(&state->words, address) + address % PAGE_BYTES / 8;
}

static __attribute__((noinline)) void begin_sum(struct redundancy *state, struct load_sum *sum,
						uint64_t key, const struct static_load *form)
{
	oplens_object object = key >> 32;
	enum oplens_kind kind = data_object(&state->stream->data, object)->kind;
	bool in_frame = form->is_frame_slot && kind == OPLENS_STACK;
	flush_sum(state, sum);
	vec_extend(&state->objects, object + 1);
	if (!state->objects.at[object] && (kind == OPLENS_HEAP || kind == OPLENS_STATIC))
		state->objects.at[object] = xcalloc(1, sizeof(struct last_load));
	*sum = (struct load_sum){
		.key = key,
		.last = state->objects.at[object],
		.shapes = {state->shapes.of[OUTCOME_LOADED][in_frame],
			   state->shapes.of[form->element ? OUTCOME_APPROXIMATE : OUTCOME_REDUNDANT]
					   [in_frame]}};
}

// A load, as the steps below pass it on.
struct load {
	const struct static_load *form;
	const struct oplens_run *run;
	uint64_t address;
	oplens_context context;
};

INLINE struct load_sum *sum_of(struct redundancy *state, struct load load)
{
	oplens_object object = data_map_find(&state->stream->data, load.address);

	struct load_sum *sum = &state->sums[(load.context + 613 * object) % LOAD_SUMS];
	if (__builtin_expect(sum->key != map_key(object, load.context), 0))
		begin_sum(state, sum, map_key(object, load.context), load.form);
	return sum;
}

INLINE uint64_t time_of(const struct redundancy *state, struct load load)
{
	return state->scopes.step_time + (load.run - state->stream->runs) + 1;
}

static __attribute__((noinline)) void find_scope(struct redundancy *state, struct load_sum *sum,
						 const struct oplens_run *run, uint64_t address,
						 uint64_t earlier_time)
{
	oplens_context context = sum->key;
	if (!state->scopes.is_settled.at[context])
		scopes_find(&state->scopes, context, address, run - state->stream->runs,
			    earlier_time);
	sum->has_scope = state->scopes.is_settled.at[context];
}

INLINE void credit(struct redundancy *state, struct load load, struct load_sum *sum,
		   oplens_context earlier, size_t bytes, uint64_t earlier_time)
{
	if (earlier != load.context)
		return tally_count(
			&state->stream->tally,
			(struct tally_key){sum->shapes[1], load.context, earlier, sum->key >> 32},
			bytes);
	sum->repeated += bytes;
	if (__builtin_expect(!sum->has_scope, 0))
		find_scope(state, sum, load.run, load.address, earlier_time);
}

INLINE bool agree(const struct redundancy *state, const struct static_load *form, const void *old,
		  const void *value, size_t size)
{
	return memcmp(old, value, size) == 0 ||
	       (size >= 4 && form->element &&
		values_agree(old, value, size, form->element, state->options->tolerance));
}

INLINE void find_spatial(struct redundancy *state, struct load load, const struct load_sum *sum,
			 size_t size)
{
	struct last_load *last = sum->last;
	const uint8_t *value = load.run->data + load.form->value_at;
	if (!last || size > sizeof(last->value))
		return;
	if (agree(state, load.form, last->value, value, size) && last->address != load.address &&
	    last->size == size)
		tally_count(&state->stream->tally,
			    (struct tally_key){state->shapes.of[OUTCOME_SPATIAL][0], load.context,
					       last->context, sum->key >> 32},
			    size);
	last->address = load.address;
	last->context = load.context;
	last->size = size;
	memcpy(last->value, value, size);
}

// Any load: unaligned, or of bytes that several contexts had.
INLINE void take_in_pieces(struct redundancy *state, struct load load, size_t size, bool by_quads)
{
	const uint8_t *value = load.run->data + load.form->value_at;
	struct word *word = word_at(state, load.address);
	uint64_t earlier_time = 0;
	uint8_t old[WIDEST_ACCESS];
	struct owners owners;
	owners.count = 0;
	for (size_t done = 0, piece; done < size; done += piece) {
		uint64_t address = load.address + done;
		if (done && address % 8 == 0)
			word = address % PAGE_BYTES ? word + 1 : word_at(state, address);
		piece = by_quads ? 4 : MIN(size - done, 4 - address % 4);
		for (size_t i = 0; i < piece; i++)
			old[done + i] = word->value[address % 8 + i];
		for (size_t i = 0; i < piece; i++)
			word->value[address % 8 + i] = value[done + i];
		quad_swap(&state->pool, &word->quads[address / 4 % 2], by_quads ? 0 : address % 4,
			  piece, load.context, &owners);
		if (address % 8 == 0) {
			earlier_time = word->time;
			word->time = time_of(state, load);
		}
	}
	struct load_sum *sum = sum_of(state, load);
	if (agree(state, load.form, old, value, size))
		for (size_t i = 0; i < owners.count; i++)
			credit(state, load, sum, owners.of[i].context, owners.of[i].bytes,
			       owners.count == 1 ? earlier_time : 0);
	else
		sum->fresh += size;
	find_spatial(state, load, sum, size);
}

HOT_LOOP static void take_odd_load(struct redundancy *state, const struct static_load *form,
				   const struct oplens_run *run)
{
	struct load load = {form, run, load_uint(run->data + form->address_at, sizeof(uint64_t)),
			    run->context + form->instruction};
	size_t way = load.address % 4 ? 0 : form->way;
	if (way == 8)
		take_in_pieces(state, load, 8, true);
	else if (way == 16)
		take_in_pieces(state, load, 16, true);
	else if (way == 32)
		take_in_pieces(state, load, 32, true);
	else if (load.address || !form->is_masked)
		take_in_pieces(state, load, form->size, false);
}

// False unless the load is aligned, and its bytes had one context and need no splitting or joining.
INLINE bool try_load(struct redundancy *state, struct load load, size_t size)
{
	struct word *word = word_at(state, load.address);
	uint32_t *first = &word->quads[size == 8 ? 0 : load.address / 4 % 2];
	if (__builtin_expect(load.address % size || (*first >= SPLIT) != (size < 4), 0))
		return false;
	if (size < 4)
		first = &state->pool.quads.at[*first - SPLIT].of[load.address % 4];
	oplens_context earlier = *first;
	if (size == 2 || size == 8) {
		if (__builtin_expect(first[1] != earlier, 0))
			return false;
		first[1] = load.context;
	}
	*first = load.context;
	const uint8_t *value = load.run->data + load.form->value_at;
	uint8_t *kept = word->value + (size == 8 ? 0 : load.address % 8);
	struct load_sum *sum = sum_of(state, load);
	if (agree(state, load.form, kept, value, size))
		credit(state, load, sum, earlier, size, load.address % 8 ? 0 : word->time);
	else
		sum->fresh += size;
	memcpy(kept, value, size);
	uint64_t unused, *time = size == 8 || load.address % 8 == 0 ? &word->time : &unused;
	*time = time_of(state, load);
	find_spatial(state, load, sum, size);
	return true;
}

INLINE void prefetch_words(struct redundancy *state, const struct oplens_step *step)
{
	for (const struct oplens_run *run = step->runs, *last = run + step->count; run < last;
	     run++) {
		__auto_type range = state->loads_of.at[run->block->id];
		for (uint32_t i = range.first; i < range.end; i++) {
			uint64_t address = load_uint(run->data + state->loads.at[i].address_at,
						     sizeof(address));
			// A page that is not at hand gives a useless address, which does no harm.
			uintptr_t words = (uintptr_t)state->words
						  .recent[(address >> PAGE_BITS) % RECENT_PAGES]
						  .memory;
			__builtin_prefetch((void *)(words +
						    address % PAGE_BYTES / 8 * sizeof(struct word) +
						    8),
					   1);
		}
	}
}

HOT_LOOP static void take_runs(struct redundancy *state, const struct oplens_step *step)
{
	prefetch_words(state, step);
	for (const struct oplens_run *run = step->runs, *last = run + step->count; run < last;
	     run++) {
		__auto_type range = state->loads_of.at[run->block->id];
		const struct static_load *end = state->loads.at + range.end;
		for (const struct static_load *form = state->loads.at + range.first; form < end;
		     form++) {
			struct load load = {
				form, run,
				load_uint(run->data + form->address_at, sizeof(uint64_t)),
				run->context + form->instruction};
			if (!(form->way == 8   ? try_load(state, load, 8)
			      : form->way == 4 ? try_load(state, load, 4)
			      : form->way == 1 ? try_load(state, load, 1)
					       : form->way == 2 && try_load(state, load, 2)))
				take_odd_load(state, form, run);
		}
	}
}

// Bytes that were loaded one by one often end up with the same context.
static void sweep(struct redundancy *state)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&state->words.pages, slot));)
		for (size_t i = 0; i < PAGE_BYTES / 4; i++)
			quad_join(&state->pool,
				  &((struct word *)slot->pointer)[i / 2].quads[i % 2]);
	state->next_sweep = state->pool.quads.count +
			    MAX(LEAST_SWEEP, state->words.pages.count * PAGE_BYTES / 16);
}

static void forget(struct redundancy *state, uint64_t start, uint64_t size)
{
	autovec page_vec pages = {0};
	pages_in_range(&state->words.pages, start, size, &pages);
	vec_each (page, &pages) {
		const struct word *words = shadow_remove(&state->words, *page);
		for (size_t i = 0; i < PAGE_BYTES / 4; i++)
			quad_release(&state->pool, words[i / 2].quads[i % 2]);
	}
}

void redundancy_take(struct redundancy *state, const struct oplens_step *step)
{
	if (step->record.type == OPLENS_UNMAP)
		forget(state, step->record.address, step->record.size);
	if (!step->count || !waste_is_in_burst(state->options, state->stream))
		return;
	add_loads(state);
	scopes_begin_step(&state->scopes);
	take_runs(state, step);
	scopes_end_step(&state->scopes);
	if (state->pool.quads.count > state->next_sweep)
		sweep(state);
}
