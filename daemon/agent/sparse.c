// SPDX-License-Identifier: GPL-2.0-or-later
/* Which heap blocks to tell operf of, when telling it of all would cost too much. */
#include "daemon/agent/agent.h"

enum { LARGE_BLOCK = 4096, WAYS = 4, SETS = 1 << 12, FIRST_SMALL_BLOCKS = 1000 };

// A forked child keeps these, as it does the blocks. The last way is for large ones alone.
static _Atomic uint32_t tags[SETS][WAYS];

static uint64_t hash_of(const void *block)
{
	return (uintptr_t)block * 0x9e3779b97f4a7c15;
}

static bool swap_tag(const void *block, size_t ways, bool adds)
{
	uint64_t hash = hash_of(block);
	uint32_t tag = (uint32_t)(hash >> 20) | 1;
	_Atomic uint32_t *set = tags[hash >> 52];
	for (size_t way = 0; way < ways; way++) {
		uint32_t expected = adds ? 0 : tag;
		if (atomic_load_explicit(&set[way], memory_order_relaxed) == expected &&
		    atomic_compare_exchange_strong(&set[way], &expected, adds ? tag : 0))
			return true;
	}
	return false;
}

bool sparse_admits(const void *block, size_t size)
{
	// Sizes that are announced draw on an allowance that each tick adds to.
	if (size < LARGE_BLOCK * 64L &&
	    thread.small_blocks <= (size < LARGE_BLOCK ? 1 : 2) * -FIRST_SMALL_BLOCKS)
		return false;
	thread.small_blocks--;
	return swap_tag(block, WAYS - (size < LARGE_BLOCK), true);
}

bool sparse_releases(const void *block)
{
	return swap_tag(block, WAYS, false);
}
