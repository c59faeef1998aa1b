// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An LRU stack that gives exact distances in a few steps without branches. Each use of an item
 * takes the next *stamps*, one for each unit of its size, and leaves holes where its last ones
 * were. A distance is then the count of later stamps less the holes among them, which a bitmap
 * and a shallow tree of sums give. When the stamps run out, the live ones are renumbered.
 */
#pragma once

#include "libop/base/vec.h"
#include "libop/trace/oplens.h"

enum { LRU_FAN = 16, LRU_MOST_LEVELS = 7, LRU_LARGEST_ITEM = 128 };

#define LRU_COLD UINT32_MAX // the distance of a first use

// Zeroed, it is empty.
struct lru {
	id_vec stamps; // by item: its first, or 0
	uint32_t now, end, live;
	unsigned levels;
	uint64_t *holes;
	// For each word of the bitmap, then each 16 words and so on: the holes in later siblings.
	uint32_t *sums[LRU_MOST_LEVELS];
	bool keeps_contexts;
	oplens_context *contexts; // by stamp
};

void lru_deinit(struct lru *lru);
void lru_renumber(struct lru *lru);
// The context that used the unit which has `depth` more recent ones; there must be one.
oplens_context lru_context_at(const struct lru *lru, uint32_t depth);

static inline __attribute__((always_inline)) uint32_t lru_live_after(const struct lru *lru,
								     uint32_t stamp)
{
	uint32_t index = stamp / 64,
		 holes = __builtin_popcountll(lru->holes[index] >> stamp % 64 >> 1);
	for (unsigned level = 0; level < lru->levels; level++, index /= LRU_FAN)
		holes += lru->sums[level][index];
	return lru->now - 1 - stamp - holes;
}

// Stamps within one word.
static inline __attribute__((always_inline)) void lru_punch(struct lru *lru, uint32_t stamp,
							    uint32_t count)
{
	typedef int32_t lanes __attribute__((vector_size(32), may_alias));
	static const lanes low = {0, 1, 2, 3, 4, 5, 6, 7}, high = {8, 9, 10, 11, 12, 13, 14, 15};
	uint32_t index = stamp / 64;
	lru->holes[index] |= UINT64_MAX >> (64 - count) << stamp % 64;
	for (unsigned level = 0, levels = lru->levels; level < levels; level++, index /= LRU_FAN) {
		lanes *siblings = (lanes *)(lru->sums[level] + index / LRU_FAN * LRU_FAN);
		siblings[0] += (low < (int32_t)(index % LRU_FAN)) & (int32_t)count;
		siblings[1] += (high < (int32_t)(index % LRU_FAN)) & (int32_t)count;
	}
}

/*
 * Uses an item, which `stamps` has room for, and returns how many other units have been used since
 * each of its own last was. Its units get the contexts from `context` on.
 */
static inline __attribute__((always_inline)) uint32_t lru_use(struct lru *lru, uint32_t item,
							      uint32_t size, oplens_context context)
{
	if (__builtin_expect(lru->now + size > lru->end, 0))
		lru_renumber(lru);
	uint32_t stamp = lru->stamps.at[item], distance = LRU_COLD;
	if (__builtin_expect(stamp != 0, 1)) {
		distance = lru_live_after(lru, stamp);
		for (uint32_t left = size, count; left; left -= count, stamp += count) {
			count = size == 1 ? 1 : MIN(left, 64 - stamp % 64);
			lru_punch(lru, stamp, count);
		}
	} else {
		lru->live += size;
	}
	lru->stamps.at[item] = lru->now;
	if (context) {
		typedef uint32_t lanes __attribute__((vector_size(32), aligned(4), may_alias));
		for (uint32_t done = 0; done < size; done += 8)
			*(lanes *)(lru->contexts + lru->now + done) =
				(lanes){0, 1, 2, 3, 4, 5, 6, 7} + (context + done);
	}
	lru->now += size;
	return distance;
}
