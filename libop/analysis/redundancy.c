// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/redundancy.h"

#include "libop/analysis/owners.h"
#include "libop/analysis/scopes.h"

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
	uint16_t size;
	uint8_t kind; // of the object, plus 1
	uint8_t value[32];
};

enum { WORDS_IN_PAGE = PAGE_BYTES / 8, QUADS_IN_PAGE = PAGE_BYTES / 4, LOOK_AHEAD = 12 };

struct redundancy {
	struct oplens_stream *stream;
	struct waste_options options;
	struct waste_shapes shapes;
	struct shadow loaded;	       // words
	struct shadow writers, unread; // quads; in the second, 0 once a byte has been read
	struct quad_pool pool;
	VEC(struct last_load) objects;
	VEC(struct word *) words; // of the touches of the present step
	struct scopes scopes;
};

struct redundancy *redundancy_create(struct oplens_stream *stream,
				     const struct waste_options *options,
				     const struct waste_shapes *shapes)
{
	struct redundancy *state = xmalloc(sizeof(*state));
	*state = (struct redundancy){.stream = stream,
				     .options = *options,
				     .shapes = *shapes,
				     .loaded.page_size = WORDS_IN_PAGE * sizeof(struct word),
				     .writers.page_size = QUADS_IN_PAGE * sizeof(uint32_t),
				     .unread.page_size = QUADS_IN_PAGE * sizeof(uint32_t),
				     .scopes.stream = stream};
	return state;
}

void redundancy_destroy(struct redundancy *state)
{
	if (!state)
		return;
	shadow_deinit(&state->loaded);
	shadow_deinit(&state->writers);
	shadow_deinit(&state->unread);
	quad_pool_deinit(&state->pool);
	vec_free(&state->objects);
	vec_free(&state->words);
	scopes_deinit(&state->scopes);
	free(state);
}

static inline struct word *word_at(struct redundancy *state, uint64_t address)
{
	return (struct word *)shadow_page(&state->loaded, address) + address % PAGE_BYTES / 8;
}

// What an access is filed under.
struct subject {
	const struct oplens_touch *touch;
	oplens_object object;
	struct last_load *last;
	bool is_frame_slot;
};

static inline struct subject subject_of(struct redundancy *state, const struct oplens_touch *touch)
{
	oplens_object object = data_map_find(&state->stream->data, touch->address);
	if (__builtin_expect(object >= state->objects.count, 0))
		vec_extend(&state->objects, object + 1);
	struct last_load *last = &state->objects.at[object];
	if (__builtin_expect(!last->kind, 0))
		last->kind = oplens_object_kind(state->stream, object) + 1;
	return (struct subject){touch, object, last,
				touch->access->is_frame_slot & (last->kind == OPLENS_STACK + 1)};
}

static inline void credit(struct redundancy *state, const struct subject *subject,
			  enum outcome outcome, oplens_context earlier, uint64_t bytes)
{
	tally_add(&state->stream->tally,
		  (struct tally_key){state->shapes.of[outcome][subject->is_frame_slot],
				     subject->touch->context, earlier, subject->object},
		  bytes, bytes);
}

static inline __attribute__((always_inline)) void look_for_spatial(struct redundancy *state,
								   const struct subject *subject,
								   const uint8_t *value,
								   size_t size)
{
	const struct oplens_touch *touch = subject->touch;
	struct last_load *last = subject->last;
	bool counts = last->kind == OPLENS_HEAP + 1 || last->kind == OPLENS_STATIC + 1;
	if (size > sizeof(last->value))
		return;
	if (counts & (last->size == size) & (last->address != touch->address) &
	    values_agree(last->value, value, size, touch->access->element,
			 state->options.tolerance))
		credit(state, subject, OUTCOME_SPATIAL, last->context, size);
	last->address = touch->address;
	last->context = touch->context;
	last->size = size;
	memcpy(last->value, value, size);
}

// `size` is a constant where it can be, and `aligned` says that the load is within its word.
static inline __attribute__((always_inline)) void take_load(struct redundancy *state,
							    const struct oplens_touch *touch,
							    struct word *word, size_t size,
							    bool aligned)
{
	const uint8_t *value = touch->data + touch->access->value_at;
	struct subject subject = subject_of(state, touch);
	uint64_t address = touch->address, earlier_time = 0,
		 now = state->scopes.step_time + touch->run + 1;
	uint8_t old[WIDEST_ACCESS];
	struct owners owners;
	owners.count = 0;
	for (size_t done = 0, piece; done < size; done += piece) {
		size_t offset = (address + done) % 8;
		piece = aligned ? MIN(size, 4) : MIN(size - done, 4 - offset % 4);
		if (!aligned && done && !offset)
			word = (address + done) % PAGE_BYTES ? word + 1
							     : word_at(state, address + done);
		memcpy(old + done, word->value + offset, piece);
		memcpy(word->value + offset, value + done, piece);
		quad_swap(&state->pool, &word->quads[offset / 4], offset % 4, piece, touch->context,
			  &owners);
		earlier_time = offset ? earlier_time : word->time;
		word->time = offset ? word->time : now;
	}
	enum oplens_element element = touch->access->element;
	if (values_agree(old, value, size, element, state->options.tolerance)) {
		for (size_t i = 0; i < owners.count; i++)
			credit(state, &subject, element ? OUTCOME_APPROXIMATE : OUTCOME_REDUNDANT,
			       owners.of[i].context, owners.of[i].bytes);
		if (!state->scopes.is_settled.at[touch->context] &
		    (owners.of[0].context == touch->context) & (owners.count == 1))
			scopes_find(&state->scopes, touch, earlier_time);
	} else {
		credit(state, &subject, OUTCOME_LOADED, 0, size);
	}
	look_for_spatial(state, &subject, value, size);
}

static inline bool has_value(const struct oplens_access *access)
{
	return !access->is_implied && access->value_at != OPLENS_ABSENT &&
	       access->size <= WIDEST_ACCESS;
}

static void take_loads(struct redundancy *state, const struct oplens_touch *touches, size_t count)
{
	// The first pass has no hard branches, so its cache misses overlap.
	const struct oplens_touch *loads[count + 1];
	size_t load_count = 0;
	for (size_t i = 0; i < count; i++) {
		const struct oplens_access *access = touches[i].access;
		loads[load_count] = &touches[i];
		load_count += (access->type == OPLENS_LOAD) & has_value(access);
	}
	vec_reserve(&state->words, load_count);
	for (size_t i = 0; i < load_count; i++) {
		state->words.at[i] = word_at(state, loads[i]->address);
		__builtin_prefetch(state->words.at[i], 1);
	}
	for (size_t i = 0; i < load_count; i++) {
		const struct oplens_touch *touch = loads[i];
		struct word *word = state->words.at[i];
		size_t size = touch->access->size, shape = touch->address & (size - 1) ? 0 : size;
		if (shape == 8)
			take_load(state, touch, word, 8, true);
		else if (shape == 4)
			take_load(state, touch, word, 4, true);
		else if (shape == 1)
			take_load(state, touch, word, 1, true);
		else if (shape == 2)
			take_load(state, touch, word, 2, true);
		else
			take_load(state, touch, word, size, false);
	}
}

// Only the first WIDEST_ACCESS runs of earlier contexts are kept.
static inline void swap_owners(struct redundancy *state, struct shadow *shadow, uint64_t address,
			       uint64_t size, oplens_context context, struct owners *owners)
{
	uint32_t *page = shadow_page(shadow, address);
	owners->count = 0;
	for (uint64_t done = 0, piece; done < size; done += piece) {
		uint64_t at = address + done;
		piece = MIN(size - done, 4 - at % 4);
		if (done && at % PAGE_BYTES == 0)
			page = shadow_page(shadow, at);
		owners->count = MIN(owners->count, WIDEST_ACCESS - piece);
		quad_swap(&state->pool, &page[at % PAGE_BYTES / 4], at % 4, piece, context, owners);
	}
}

static void take_store(struct redundancy *state, const struct oplens_touch *touch)
{
	const struct oplens_access *access = touch->access;
	bool counts = !access->is_implied && access->size <= WIDEST_ACCESS;
	oplens_context context = counts ? touch->context : 0;
	struct subject subject = subject_of(state, touch);
	struct owners owners;
	if (counts)
		credit(state, &subject, OUTCOME_STORED, 0, access->size);
	if (state->options.kinds & WASTE_DEAD_STORES) {
		swap_owners(state, &state->unread, touch->address, access->size, context, &owners);
		for (size_t i = 0; i < owners.count; i++)
			if (owners.of[i].context)
				credit(state, &subject, OUTCOME_DEAD, owners.of[i].context,
				       owners.of[i].bytes);
	}
	if (!(state->options.kinds & WASTE_SILENT_STORES))
		return;
	swap_owners(state, &state->writers, touch->address, access->size, context, &owners);
	if (!has_value(access) || access->old_at == OPLENS_ABSENT ||
	    !values_agree(touch->data + access->old_at, touch->data + access->value_at,
			  access->size, access->element, state->options.tolerance))
		return;
	for (size_t i = 0; i < owners.count; i++)
		credit(state, &subject, access->element ? OUTCOME_NEARLY_SILENT : OUTCOME_SILENT,
		       owners.of[i].context, owners.of[i].bytes);
}

static void take_stores(struct redundancy *state, const struct oplens_touch *touches, size_t count)
{
	struct owners owners;
	for (const struct oplens_touch *touch = touches; touch < touches + count; touch++) {
		if (touch->access->type == OPLENS_STORE) {
			take_store(state, touch);
		} else if (touch->access->type == OPLENS_LOAD &&
			   (touch->address % PAGE_BYTES + touch->access->size > PAGE_BYTES ||
			    map_get(&state->unread.pages, touch->address >> PAGE_BITS))) {
			swap_owners(state, &state->unread, touch->address, touch->access->size, 0,
				    &owners);
		}
	}
}

static void disown(struct redundancy *state, struct shadow *shadow, uint64_t start, uint64_t size)
{
	autovec page_vec pages = {0};
	struct owners owners;
	pages_in_range(&shadow->pages, start, size, &pages);
	vec_each (page, &pages) {
		uint64_t first = MAX(start, *page << PAGE_BITS);
		swap_owners(state, shadow, first,
			    MIN(size - (first - start), PAGE_BYTES - first % PAGE_BYTES), 0,
			    &owners);
	}
}

static void drop(struct redundancy *state, struct shadow *shadow, uint64_t start, uint64_t size)
{
	autovec page_vec pages = {0};
	pages_in_range(&shadow->pages, start, size, &pages);
	vec_each (page, &pages) {
		autofree void *memory = (void *)map_remove(&shadow->pages, *page);
		for (size_t i = 0; i < QUADS_IN_PAGE; i++)
			quad_release(&state->pool,
				     shadow == &state->loaded
					     ? ((struct word *)memory)[i / 2].quads[i % 2]
					     : ((uint32_t *)memory)[i]);
	}
}

// Bursts go by the instructions of each thread, and begin and end between steps.
static bool is_in_burst(const struct redundancy *state)
{
	const struct waste_options *options = &state->options;
	return !options->burst_on ||
	       (uint64_t)oplens_query(state->stream, OPLENS_INPUT_INSTRUCTION_ORDINAL) %
			       (options->burst_on + options->burst_off) <
		       options->burst_on;
}

void redundancy_take(struct redundancy *state, const struct oplens_step *step)
{
	const struct oplens_record *record = &step->record;
	if (record->type == OPLENS_KERNEL_READ || record->type == OPLENS_KERNEL_WRITE)
		disown(state, &state->unread, record->address, record->size);
	if (record->type == OPLENS_KERNEL_WRITE)
		disown(state, &state->writers, record->address, record->size);
	if (record->type == OPLENS_UNMAP) {
		drop(state, &state->loaded, record->address, record->size);
		drop(state, &state->writers, record->address, record->size);
		drop(state, &state->unread, record->address, record->size);
	}
	if (record->type != OPLENS_RUNS)
		return;
	if (!is_in_burst(state)) {
		// A store may be read unseen from here on.
		drop(state, &state->unread, 0, state->unread.pages.count ? UINT64_MAX : 0);
		return;
	}
	size_t count;
	const struct oplens_touch *touches = oplens_touches(state->stream, &count);
	if (state->options.kinds & WASTE_LOADS) {
		scopes_begin_step(&state->scopes);
		for (size_t done = 0; done < count; done += PAGE_BYTES)
			take_loads(state, touches + done, MIN(count - done, PAGE_BYTES));
		scopes_end_step(&state->scopes);
	}
	if (state->options.kinds & ~WASTE_LOADS)
		take_stores(state, touches, count);
}
