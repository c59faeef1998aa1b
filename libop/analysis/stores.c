// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/stores.h"

#include "libop/analysis/owners.h"
#include "libop/trace/stream.h"

enum { QUADS_IN_PAGE = PAGE_BYTES / 4 };

struct stores {
	struct oplens_stream *stream;
	const struct waste_options *options;
	const struct waste_shapes *shapes;
	struct quad_pool pool;
	struct shadow writers, unread; // quads; in the second, 0 once a byte has been read
};

struct stores *stores_create(struct oplens_stream *stream, const struct waste_options *options,
			     const struct waste_shapes *shapes)
{
	struct stores *state = xcalloc(1, sizeof(*state));
	state->stream = stream;
	state->options = options;
	state->shapes = shapes;
	state->writers.page_size = state->unread.page_size = QUADS_IN_PAGE * sizeof(uint32_t);
	return state;
}

void stores_destroy(struct stores *state)
{
	if (!state)
		return;
	shadow_deinit(&state->writers);
	shadow_deinit(&state->unread);
	quad_pool_deinit(&state->pool);
	free(state);
}

// Of a range that is wider than any access, not all earlier contexts are kept.
static void swap_range(struct stores *state, struct shadow *shadow, uint64_t address, uint64_t size,
		       oplens_context context, struct owners *owners)
{
	owners->count = 0;
	for (uint64_t done = 0, piece; done < size; done += piece) {
		uint64_t at = address + done;
		uint32_t *quad = (uint32_t *)shadow_page(shadow, at) + at % PAGE_BYTES / 4;
		piece = MIN(size - done, 4 - at % 4);
		owners->count = MIN(owners->count, WIDEST_ACCESS - piece);
		quad_swap(&state->pool, quad, at % 4, piece, context, owners);
		quad_join(&state->pool, quad);
	}
}

static inline __attribute__((always_inline)) void swap(struct stores *state, struct shadow *shadow,
						       const struct oplens_touch *touch,
						       oplens_context context,
						       struct owners *owners)
{
	uint64_t address = touch->address, size = touch->access->size;
	if (size <= 8 && !((address | size) & (size - 1))) {
		uint32_t *first = (uint32_t *)shadow_page(shadow, address) +
				  address % PAGE_BYTES / 4,
			 *final = first + size / 8;
		if ((*first == *final) & (*first < SPLIT) & ((size >= 4) | (*first == context))) {
			owners->count = 1;
			owners->of[0].context = *first;
			owners->of[0].bytes = size;
			*first = *final = context;
			return;
		}
	}
	swap_range(state, shadow, address, size, context, owners);
}

static inline void credit(struct stores *state, struct tally_key key, const struct owners *owners,
			  bool needs_earlier)
{
	for (size_t i = 0; i < owners->count; i++) {
		key.earlier = owners->of[i].context;
		if (key.earlier || !needs_earlier)
			tally_count(&state->stream->tally, key, owners->of[i].bytes);
	}
}

static void take_store(struct stores *state, const struct oplens_touch *touch)
{
	const struct oplens_access *access = touch->access;
	bool counts = !access->is_implied && access->size <= WIDEST_ACCESS;
	oplens_context context = counts ? touch->context : 0;
	oplens_object object = data_map_find(&state->stream->data, touch->address);
	bool in_frame = access->is_frame_slot &&
			data_object(&state->stream->data, object)->kind == OPLENS_STACK;
	struct tally_key key = {state->shapes->of[OUTCOME_STORED][in_frame], touch->context, 0,
				object};
	struct owners owners;
	if (counts)
		tally_count(&state->stream->tally, key, access->size);
	if (state->options->kinds & WASTE_DEAD_STORES) {
		swap(state, &state->unread, touch, context, &owners);
		key.metric = state->shapes->of[OUTCOME_DEAD][in_frame];
		credit(state, key, &owners, true);
	}
	if (!(state->options->kinds & WASTE_SILENT_STORES))
		return;
	swap(state, &state->writers, touch, context, &owners);
	key.metric =
		state->shapes
			->of[access->element ? OUTCOME_NEARLY_SILENT : OUTCOME_SILENT][in_frame];
	if (access_has_value(access) && access->old_at != OPLENS_ABSENT &&
	    values_agree(touch->data + access->old_at, touch->data + access->value_at, access->size,
			 access->element, state->options->tolerance))
		credit(state, key, &owners, false);
}

static void disown(struct stores *state, struct shadow *shadow, uint64_t start, uint64_t size)
{
	autovec page_vec pages = {0};
	struct owners owners;
	pages_in_range(&shadow->pages, start, size, &pages);
	vec_each (page, &pages) {
		uint64_t first = MAX(start, *page << PAGE_BITS),
			 length = MIN(size - (first - start), PAGE_BYTES - first % PAGE_BYTES);
		const uint32_t *quads = length == PAGE_BYTES ? shadow_remove(shadow, *page) : NULL;
		for (size_t i = 0; quads && i < QUADS_IN_PAGE; i++)
			quad_release(&state->pool, quads[i]);
		if (!quads)
			swap_range(state, shadow, first, length, 0, &owners);
	}
}

void stores_take(struct stores *state, const struct oplens_step *step)
{
	const struct oplens_record *record = &step->record;
	if (record->type > OPLENS_RUNS)
		disown(state, &state->unread, record->address, record->size);
	if (record->type > OPLENS_KERNEL_READ)
		disown(state, &state->writers, record->address, record->size);
	if (!step->count)
		return;
	if (!waste_is_in_burst(state->options, state->stream)) {
		// From here on a store may be read unseen.
		disown(state, &state->unread, 0,
		       state->unread.pages.count ? -(uint64_t)PAGE_BYTES : 0);
		return;
	}
	size_t count;
	struct owners owners;
	const struct oplens_touch *touches = oplens_touches(state->stream, &count);
	for (const struct oplens_touch *touch = touches; touch < touches + count; touch++) {
		if (touch->access->type == OPLENS_STORE)
			take_store(state, touch);
		else if (state->options->kinds & WASTE_DEAD_STORES)
			swap(state, &state->unread, touch, 0, &owners);
	}
}
