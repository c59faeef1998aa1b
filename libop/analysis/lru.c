// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/lru.h"

#include "libop/arch/vectors.h"

enum { NARROW_STAMPS = 64 * LRU_FAN * LRU_FAN, SLACK = 4 };

// clang-format off
#define ROW(i) {-(0 < (i)), -(1 < (i)), -(2 < (i)), -(3 < (i)), -(4 < (i)), -(5 < (i)), -(6 < (i)), -(7 < (i)), \
	-(8 < (i)), -(9 < (i)), -(10 < (i)), -(11 < (i)), -(12 < (i)), -(13 < (i)), -(14 < (i)), 0}
#define ROWS {ROW(0), ROW(1), ROW(2), ROW(3), ROW(4), ROW(5), ROW(6), ROW(7), \
	ROW(8), ROW(9), ROW(10), ROW(11), ROW(12), ROW(13), ROW(14), ROW(15)}
// clang-format on

_Alignas(64) const int16_t lru_narrow_masks[LRU_FAN][LRU_FAN] = ROWS;
_Alignas(64) const int32_t lru_wide_masks[LRU_FAN][LRU_FAN] = ROWS;

void lru_deinit(struct lru *lru)
{
	free(lru->core.holes);
	free(lru->core.contexts);
	vec_free(&lru->stamps);
	*lru = (struct lru){0};
}

// The bitmap and the sums are in one allocation.
static void allocate(struct lru *lru, size_t stamps)
{
	struct lru_core *core = &lru->core;
	size_t words = stamps / 64, offsets[2 + LRU_WIDE_LEVELS], levels = 0,
	       size = words * sizeof(uint64_t);
	for (size_t count = words; count > 1; count = howmany(count, LRU_FAN), levels++) {
		offsets[levels] = size;
		size += roundup(count, LRU_FAN) *
			(levels < 2 ? sizeof(uint16_t) : sizeof(uint32_t));
	}
	char *memory = alloc_large_zeros(size, 1);
	core->holes = (uint64_t *)memory;
	for (size_t level = 0; level < levels; level++)
		if (level < 2)
			core->narrow[level] = (uint16_t *)(memory + offsets[level]);
		else
			lru->wide[level - 2] = (uint32_t *)(memory + offsets[level]);
	core->wide_levels = levels - 2;
	core->wide = lru->wide;
	lru->end = stamps;
}

HOT_LOOP static uint32_t count_live(const struct lru_core *lru, uint32_t after)
{
	return lru_live_after(lru, after);
}

uint32_t lru_depth(const struct lru_core *lru)
{
	return lru->holes ? count_live(lru, 0) : 0;
}

HOT_LOOP static void renumber(struct lru *lru, size_t units)
{
	struct lru_core *core = &lru->core;
	uint32_t live = lru_depth(core);
	vec_each (stamp, &lru->stamps)
		if (*stamp)
			*stamp = live - lru_live_after(core, *stamp);
	for (uint32_t word = 0, to = 0; core->contexts && to <= live; word++)
		for (uint64_t bits = ~core->holes[word]; bits && to <= live; bits &= bits - 1)
			core->contexts[to++] = core->contexts[word * 64 + __builtin_ctzll(bits)];
	// All that a level has room for costs no more steps, up to a size that stays in the cache.
	size_t needed = SLACK * (MAX(live, lru->stamps.count / 2) + units);
	size_t stamps = needed <= NARROW_STAMPS && live < NARROW_STAMPS / 16
				? NARROW_STAMPS
				: roundup(MAX(needed, LRU_FAN * NARROW_STAMPS), NARROW_STAMPS);
	free(core->holes);
	allocate(lru, MIN(stamps, UINT32_C(1) << 31));
	if (lru->keeps_contexts)
		core->contexts =
			xrealloc(core->contexts, (lru->end + 16) * sizeof(*core->contexts));
	core->now = live + 1;
}

struct lru_core lru_prepare(struct lru *lru, size_t units)
{
	if (lru->core.now + units >= lru->end)
		renumber(lru, units);
	lru->core.stamps = lru->stamps.at;
	return lru->core;
}

HOT_LOOP static uint32_t stamp_at(const struct lru_core *lru, uint32_t depth)
{
	// Down the tree, into the first sibling that has no more than `depth` live stamps after it.
	uint32_t index = 0, wanted = lru->now - depth;
	for (unsigned level = 2 + lru->wide_levels; level--;) {
		uint32_t holes[LRU_FAN], first = index * LRU_FAN, child = 0, shift = 6 + 4 * level;
		for (uint32_t i = 0; i < LRU_FAN; i++)
			holes[i] = level < 2 ? lru->narrow[level][first + i]
					     : lru->wide[level - 2][first + i];
		for (uint32_t i = 0; i < LRU_FAN; i++)
			child += first + i < (wanted - 1 - MIN(holes[i], wanted - 1)) >> shift;
		wanted -= holes[child];
		index = first + child;
	}
	uint64_t live = ~lru->holes[index];
	int after = (int)(index * 64 + 64 - wanted); // live stamps of this word that follow it
	unsigned bit = 0;
	for (unsigned width = 32; width; width /= 2)
		bit += __builtin_popcountll(live >> (bit + width)) > after ? width : 0;
	return index * 64 + bit;
}

oplens_context lru_context_at(const struct lru_core *lru, uint32_t depth)
{
	return lru->contexts[stamp_at(lru, depth)];
}
