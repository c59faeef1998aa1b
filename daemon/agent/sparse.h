// SPDX-License-Identifier: GPL-2.0-or-later
// SPDX-License-Identifier: GPL-2.0-or-later
/* Which heap blocks to tell operf of, when telling it of all would cost too much. For hooks.c. */
#pragma once
#pragma once

#include "daemon/agent/agent.h"

enum { LARGE_BLOCK = 4096, WAYS = 4, SETS = 1 << 12, FIRST_SMALL_BLOCKS = 1000 };

// A forked child keeps these, as it does the blocks. The last way is for large ones alone.
extern _Atomic uint32_t sparse_tags[SETS][WAYS] __attribute__((visibility("hidden")));

struct sparse_place {
	_Atomic uint32_t *set;
	uint32_t tag;
};

static inline struct sparse_place sparse_place_of(const void *block)
{
	uint64_t hash = (uintptr_t)block * 0x9e3779b97f4a7c15;
	return (struct sparse_place){sparse_tags[hash >> 52], (uint32_t)(hash >> 20) | 1};
}

static inline bool sparse_swap(const void *block, size_t ways, bool adds)
{
	struct sparse_place at = sparse_place_of(block);
	for (size_t way = 0; way < ways; way++) {
		uint32_t expected = adds ? 0 : at.tag;
		if (atomic_load_explicit(&at.set[way], memory_order_relaxed) == expected &&
		    atomic_compare_exchange_strong(&at.set[way], &expected, adds ? at.tag : 0))
			return true;
	}
	return false;
}

// Sizes that are announced draw on an allowance that each tick adds to.
static inline bool sparse_wants(size_t size)
{
	return size >= LARGE_BLOCK * 64L ||
	       thread.small_blocks > (size < LARGE_BLOCK ? 1 : 2) * -FIRST_SMALL_BLOCKS;
}

static inline bool sparse_holds(const void *block)
{
	struct sparse_place at = sparse_place_of(block);
	bool holds = false;
#pragma GCC unroll 4
	for (size_t way = 0; way < WAYS; way++)
		holds |= atomic_load_explicit(&at.set[way], memory_order_relaxed) == at.tag;
	return holds;
}

// Whether to announce a block, and whether one that is being freed was announced.
static inline bool sparse_admits(const void *block, size_t size)
{
	if (!sparse_wants(size))
		return false;
	thread.small_blocks--;
	return sparse_swap(block, WAYS - (size < LARGE_BLOCK), true);
}

static inline bool sparse_releases(const void *block)
{
	return sparse_swap(block, WAYS, false);
}
