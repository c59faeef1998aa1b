// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/cct.h"

enum { FIRST_SHIFT = 64 - 12, SMALL_TABLE = 1 << 17 };

void cct_init(struct cct *cct)
{
	*cct = (struct cct){.shift = FIRST_SHIFT, .handles = 1};
	cct->entries = alloc_touched_zeros(cct_capacity(cct), sizeof(*cct->entries));
}

void cct_inherit(struct cct *to, const struct cct *from)
{
	cct_init(to);
	to->handles = from->handles;
	vec_copy(&to->slots, &from->slots);
	vec_copy(&to->slot_hints, &from->slot_hints);
}

void cct_deinit(struct cct *cct)
{
	free(take(cct->entries));
	map_free(&cct->carries);
	vec_free(&cct->slots);
	vec_free(&cct->slot_hints);
}

static void grow(struct cct *cct)
{
	autofree struct cct_entry *old = cct->entries;
	size_t capacity = cct_capacity(cct);
	cct->shift--;
	cct->entries = alloc_large_zeros(2 * capacity, sizeof(*old));
	for (size_t i = 0; i < capacity; i++)
		if (old[i].base)
			*cct_probe(cct, old[i].key) = old[i];
}

oplens_context cct_append(struct cct *cct, oplens_context caller, const struct block *block,
			  uint32_t owner)
{
	oplens_context base = cct->handles;
	cct->handles += block->public.instruction_count;
	while (cct->slot_hints.count * SLOT_HINT_STEP < cct->handles)
		vec_push(&cct->slot_hints, cct->slots.count);
	vec_push(&cct->slots, {base, owner, caller, block->public.id});
	return base;
}

struct cct_entry *cct_add(struct cct *cct, oplens_context caller, const struct block *block,
			  bool arrival, uint32_t owner)
{
	uint64_t key = cct_key(caller, block, arrival);
	struct cct_entry *entry = cct_probe(cct, key);
	if (entry->base)
		return entry;
	oplens_context base = cct_probe(cct, key ^ 1)->base;
	// A collision costs a mispredicted branch, so a small table is kept emptier.
	if (++cct->count * (cct_capacity(cct) < SMALL_TABLE ? 16 : 5) > cct_capacity(cct) * 2) {
		grow(cct);
		entry = cct_probe(cct, key);
	}
	*entry = (struct cct_entry){key, base ? base : cct_append(cct, caller, block, owner), 0};
	return entry;
}

struct slot *cct_slot(const struct cct *cct, oplens_context context)
{
	struct slot *slot = &cct->slots.at[*cct_slot_hint(cct, context)];
	while (slot + 1 < cct->slots.at + cct->slots.count && slot[1].base <= context)
		slot++;
	return slot;
}
