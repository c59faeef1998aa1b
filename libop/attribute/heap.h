// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The live blocks of one heap. Blocks come and go a thousand times as often as an address is
 * looked up, so they are only hashed by their start, and a look-up tries the starts that can be.
 */
#pragma once

#include "libop/base/map.h"

struct heap_block {
	uint64_t start, size;
	uint32_t site; // 0 if there is no block
};

struct heap {
	uint32_t references; // a forked process shares its parent's until either changes it
	struct map blocks;   // by start: the site, and 32 bits of size
	struct map huge;     // by start: a size that needs more
	struct map large;    // by size class and place: the start
	uint64_t classes;    // a bit for each that has been used
};

struct heap *heap_create(void);
void heap_unref(struct heap *heap);
// Makes *heap one that no other process shares.
void heap_unshare(struct heap **heap);

// Each returns the block that it removed or replaced.
struct heap_block heap_add(struct heap *heap, struct heap_block block);
struct heap_block heap_remove(struct heap *heap, uint64_t start);
// The block that starts at an address, and the one that holds an address.
struct heap_block heap_block_at(const struct heap *heap, uint64_t start);
struct heap_block heap_find(const struct heap *heap, uint64_t address);
