// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/lru.h"

enum { LEAST_STAMPS = 64 * LRU_FAN, SLACK = 4 };

static void free_stamps(struct lru *lru)
{
	free(lru->holes);
	free(lru->sums[0]);
	free(lru->contexts);
}

void lru_deinit(struct lru *lru)
{
	free_stamps(lru);
	vec_free(&lru->stamps);
	*lru = (struct lru){0};
}

static void allocate(struct lru *lru, size_t stamps)
{
	size_t sizes[LRU_MOST_LEVELS], total = 0, words = stamps / 64;
	lru->end = stamps;
	lru->holes = alloc_touched_zeros(words, sizeof(*lru->holes));
	lru->levels = 0;
	for (size_t count = words; count > 1; count = howmany(count, LRU_FAN))
		total += sizes[lru->levels++] = roundup(count, LRU_FAN);
	lru->sums[0] = alloc_large_zeros(total, sizeof(uint32_t));
	for (unsigned level = 1; level < lru->levels; level++)
		lru->sums[level] = lru->sums[level - 1] + sizes[level - 1];
	lru->contexts = lru->keeps_contexts ? xmalloc((stamps + 8) * sizeof(*lru->contexts)) : NULL;
}

void lru_renumber(struct lru *lru)
{
	struct lru old = *lru;
	size_t needed = SLACK * (size_t)MAX(lru->live + LRU_LARGEST_ITEM, lru->stamps.count / 2);
	// All that the levels have room for costs no more steps, up to a size that stays in the
	// cache.
	size_t stamps = LEAST_STAMPS;
	while (stamps < needed && stamps < (1 << 18))
		stamps *= LRU_FAN;
	allocate(lru, MIN(roundup(MAX(stamps, needed), LEAST_STAMPS), UINT32_C(1) << 31));
	lru->now = lru->live + 1;
	if (!old.live)
		return free_stamps(&old);
	vec_each (stamp, &lru->stamps)
		if (*stamp)
			*stamp = lru->live - lru_live_after(&old, *stamp);
	old.holes[0] |= 1;
	for (uint32_t word = 0, to = 1; lru->contexts && to < lru->now; word++)
		for (uint64_t live = ~old.holes[word]; live && to < lru->now; live &= live - 1)
			lru->contexts[to++] = old.contexts[word * 64 + __builtin_ctzll(live)];
	free_stamps(&old);
}

oplens_context lru_context_at(const struct lru *lru, uint32_t depth)
{
	// Down the tree, into the first sibling that has no more than `depth` live stamps after it.
	int64_t index = 0, wanted = (int64_t)lru->now - depth;
	for (unsigned level = lru->levels; level--;) {
		const uint32_t *siblings = lru->sums[level] + index * LRU_FAN;
		int64_t span = (int64_t)64 << 4 * level, start = index * LRU_FAN * span, child = 0;
		for (int64_t i = 0; i < LRU_FAN; i++)
			child += start + (i + 1) * span + siblings[i] < wanted;
		wanted -= siblings[child];
		index = index * LRU_FAN + child;
	}
	uint64_t live = ~lru->holes[index];
	int64_t after = index * 64 + 64 - wanted; // live stamps of this word that follow it
	unsigned bit = 0;
	for (unsigned width = 32; width; width /= 2)
		bit += __builtin_popcountll(live >> (bit + width)) > after ? width : 0;
	return lru->contexts[index * 64 + bit];
}
