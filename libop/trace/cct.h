// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The calling-context tree of a stream. A *slot* is a block under the context of a call, and has
 * one handle for each of its instructions. Slots are never removed, so handles are stable.
 */
#pragma once

#include "libop/trace/blocks.h"

struct slot {
	oplens_context base; // its first handle
	uint32_t owner; // the index of its thread, twice; plus 1 under that thread's short root
	oplens_context caller;
	uint32_t block;
};

// Counts the runs of a slot; or, apart from those, its runs as the first block of a call.
struct cct_entry {
	uint64_t key; // caller << 32 | block << 1 | whether it is the latter
	oplens_context base;
	uint32_t count;
};

struct cct {
	struct cct_entry *entries;
	size_t count;
	unsigned shift;	    // from a hash to an index
	struct map carries; // a key, to how often its count has wrapped
	VEC(struct slot) slots;
	id_vec slot_hints; // for every 16th handle, a slot at or before it
	uint64_t handles;
};

enum { CCT_HANDLE_LIMIT = 1U << 30, SLOT_HINT_STEP = 16 };

void cct_init(struct cct *cct);
// The handles stay valid, and the counts are left behind.
void cct_inherit(struct cct *to, const struct cct *from);
void cct_deinit(struct cct *cct);

static inline uint64_t cct_key(oplens_context caller, const struct block *block, bool arrival)
{
	return map_key(caller, block->public.id << 1 | arrival);
}

static inline size_t cct_capacity(const struct cct *cct)
{
	return (size_t)1 << (64 - cct->shift);
}

// The key's entry, or a free one, whose base is 0.
static inline struct cct_entry *cct_probe_in(struct cct_entry *entries, unsigned shift,
					     uint64_t key)
{
	// Blocks with adjacent numbers mostly run together, and so share cache lines.
	size_t index = (((key & ~UINT64_C(30)) * 0x9e3779b97f4a7c15 >> shift) + (key >> 1 & 15)) &
		       UINT64_MAX >> shift;
	while (__builtin_expect(entries[index].key != key, 0) && entries[index].base)
		index = (index + 17) & UINT64_MAX >> shift;
	return &entries[index];
}

static inline struct cct_entry *cct_probe(const struct cct *cct, uint64_t key)
{
	return cct_probe_in(cct->entries, cct->shift, key);
}

// Finds or adds an entry. Others may move.
struct cct_entry *cct_add(struct cct *cct, oplens_context caller, const struct block *block,
			  bool arrival, uint32_t owner);
// A slot that no look-up finds.
oplens_context cct_append(struct cct *cct, oplens_context caller, const struct block *block,
			  uint32_t owner);

// Where the search for a handle's slot begins.
static inline const uint32_t *cct_slot_hint(const struct cct *cct, oplens_context context)
{
	return &cct->slot_hints.at[context / SLOT_HINT_STEP];
}

// That of a valid handle.
struct slot *cct_slot(const struct cct *cct, oplens_context context);
