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

enum { LRU_FAN = 16, LRU_WIDE_LEVELS = 5, LRU_LARGEST_ITEM = 128 };

#define LRU_COLD UINT32_MAX // the distance of a first use

// A loop that uses a stack works on a copy of this, which can stay in registers.
struct lru_core {
	uint32_t *stamps;
	uint32_t now, wide_levels;
	uint64_t *holes;
	// For each word of the bitmap, then each 16 words and so on: the holes in later siblings.
	uint16_t *narrow[2];
	uint32_t *const *wide;
	oplens_context *contexts; // by stamp
};

// Zeroed, it is empty.
struct lru {
	struct lru_core core;
	id_vec stamps; // by item: its first, or 0
	uint32_t end;
	uint32_t *wide[LRU_WIDE_LEVELS];
	bool keeps_contexts;
};

void lru_deinit(struct lru *lru);
// Makes room for uses of that many units, and returns the core. Put its `now` back after them.
struct lru_core lru_prepare(struct lru *lru, size_t units);
// The count of units in the stack.
uint32_t lru_depth(const struct lru_core *lru);
// The context that used the unit which has `depth` more recent ones; there must be one.
oplens_context lru_context_at(const struct lru_core *lru, uint32_t depth);

#define LRU_INLINE static inline __attribute__((always_inline))

// Row i has all ones in the lanes below i.
extern const int16_t lru_narrow_masks[LRU_FAN][LRU_FAN];
extern const int32_t lru_wide_masks[LRU_FAN][LRU_FAN];

LRU_INLINE uint32_t lru_live_after(const struct lru_core *lru, uint32_t stamp)
{
	size_t index = stamp / 64;
	uint32_t holes = __builtin_popcountll(lru->holes[index] >> stamp % 64) +
			 lru->narrow[0][index] + lru->narrow[1][index / LRU_FAN];
	index /= LRU_FAN;
	for (unsigned level = 0; level < lru->wide_levels; level++)
		holes += lru->wide[level][index /= LRU_FAN];
	return lru->now - 1 - stamp - holes;
}

// Stamps within one word.
LRU_INLINE void lru_punch(struct lru_core *lru, uint32_t stamp, uint32_t count)
{
	typedef int16_t narrow __attribute__((vector_size(32), may_alias));
	typedef int32_t wide __attribute__((vector_size(32), may_alias));
	size_t index = stamp / 64;
	lru->holes[index] |= UINT64_MAX >> (64 - count) << stamp % 64;
	for (unsigned level = 0; level < 2; level++, index /= LRU_FAN)
		((narrow *)lru->narrow[level])[index / LRU_FAN] +=
			*(const narrow *)lru_narrow_masks[index % LRU_FAN] & (int16_t)count;
	for (unsigned level = 0; level < lru->wide_levels; level++, index /= LRU_FAN) {
		wide *siblings = (wide *)lru->wide[level] + index / LRU_FAN * 2;
		const wide *mask = (const wide *)lru_wide_masks[index % LRU_FAN];
		siblings[0] += mask[0] & (int32_t)count;
		siblings[1] += mask[1] & (int32_t)count;
	}
}

// Takes an item out, and returns how many other units have been used since each of its own was.
LRU_INLINE uint32_t lru_remove(struct lru_core *lru, uint32_t item, uint32_t size)
{
	uint32_t stamp = lru->stamps[item];
	if (__builtin_expect(!stamp, 0))
		return LRU_COLD;
	uint32_t distance = lru_live_after(lru, stamp);
	lru->stamps[item] = 0;
	for (uint32_t count; size > 1 && __builtin_expect(size > (count = 64 - stamp % 64), 0);
	     size -= count, stamp += count)
		lru_punch(lru, stamp, count);
	lru_punch(lru, stamp, size);
	return distance;
}

// Puts an item on top. Its units get the contexts from `context` on, unless that is 0.
LRU_INLINE void lru_push(struct lru_core *lru, uint32_t item, uint32_t size, oplens_context context)
{
	typedef uint32_t lanes __attribute__((vector_size(32), aligned(4), may_alias));
	lru->stamps[item] = lru->now;
	for (uint32_t done = 0; context && done < size; done += 16) {
		lanes *place = (lanes *)(lru->contexts + lru->now + done);
		place[0] = (lanes){0, 1, 2, 3, 4, 5, 6, 7} + (context + done);
		place[1] = place[0] + 8;
	}
	lru->now += size;
}

LRU_INLINE uint32_t lru_use(struct lru_core *lru, uint32_t item, uint32_t size,
			    oplens_context context)
{
	uint32_t distance = lru_remove(lru, item, size);
	lru_push(lru, item, size, context);
	return distance;
}
