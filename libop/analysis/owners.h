// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The context that last touched each byte. Bytes mostly go four at a time, so a *quad* is one
 * context, or else SPLIT plus the index of four in a pool.
 */
#pragma once

#include "libop/attribute/waste.h"
#include "libop/base/vec.h"
#include "libop/trace/oplens.h"
#include "libop/trace/verdict.h"

#define SPLIT UINT32_C(0x80000000)

struct quad_pool {
	VEC(struct split_quad { oplens_context of[4]; }) quads;
	id_vec unused;
};

enum { WIDEST_ACCESS = 64 };

static inline bool access_has_value(const struct oplens_access *access)
{
	return !access->is_implied && access->value_at != OPLENS_ABSENT &&
	       access->size <= WIDEST_ACCESS;
}

// The contexts that the bytes of an access had, in runs.
struct owners {
	size_t count;
	struct {
		oplens_context context;
		uint32_t bytes;
	} of[WIDEST_ACCESS];
};

static inline void owners_add(struct owners *owners, oplens_context context, uint32_t bytes)
{
	if (owners->count && owners->of[owners->count - 1].context == context) {
		owners->of[owners->count - 1].bytes += bytes;
	} else {
		owners->of[owners->count].context = context;
		owners->of[owners->count++].bytes = bytes;
	}
}

static inline void quad_release(struct quad_pool *pool, uint32_t quad)
{
	if (quad & SPLIT)
		vec_push(&pool->unused, quad - SPLIT);
}

// Gives up a split that is no longer needed.
static inline void quad_join(struct quad_pool *pool, uint32_t *quad)
{
	const oplens_context *of = *quad & SPLIT ? pool->quads.at[*quad - SPLIT].of : NULL;
	if (of && of[0] == of[1] && of[0] == of[2] && of[0] == of[3]) {
		quad_release(pool, *quad);
		*quad = of[0];
	}
}

static inline void quad_pool_deinit(struct quad_pool *pool)
{
	vec_free(&pool->quads);
	vec_free(&pool->unused);
}

// Gives some bytes of a quad to a context, and adds those that had them.
static inline __attribute__((always_inline)) void quad_swap(struct quad_pool *pool, uint32_t *quad,
							    size_t offset, size_t size,
							    oplens_context context,
							    struct owners *owners)
{
	uint32_t was = *quad;
	if (!(was & SPLIT)) {
		owners_add(owners, was, size);
		*quad = context;
		if (size == 4 || was == context)
			return;
		if (!pool->unused.count)
			vec_push(&pool->quads, {{0}});
		uint32_t index = pool->unused.count ? pool->unused.at[--pool->unused.count]
						    : pool->quads.count - 1;
		struct split_quad *split = &pool->quads.at[index];
		*split = (struct split_quad){{was, was, was, was}};
		for (size_t i = 0; i < size; i++)
			split->of[offset + i] = context;
		*quad = SPLIT + index;
		return;
	}
	oplens_context *of = pool->quads.at[was - SPLIT].of;
	for (size_t i = 0; i < size; i++) {
		owners_add(owners, of[offset + i], 1);
		of[offset + i] = context;
	}
	if (size == 4) {
		quad_release(pool, was);
		*quad = context;
	}
}

// Bursts go by the instructions of each thread, and begin and end between steps.
static inline bool waste_is_in_burst(const struct waste_options *options,
				     const struct oplens_stream *stream)
{
	return !options->burst_on ||
	       (uint64_t)oplens_query(stream, OPLENS_INPUT_INSTRUCTION_ORDINAL) %
			       (options->burst_on + options->burst_off) <
		       options->burst_on;
}
