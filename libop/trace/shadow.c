// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/shadow.h"

void pages_in_range(const struct map *pages, uint64_t start, uint64_t size, page_vec *ret)
{
	if (!size)
		return;
	uint64_t first = start >> PAGE_BITS,
		 last = (start + MIN(size - 1, UINT64_MAX - start)) >> PAGE_BITS;
	if (last - first < pages->capacity) {
		for (uint64_t page = first; page <= last; page++)
			if (map_get(pages, page))
				vec_push(ret, page);
		return;
	}
	for (struct map_slot *slot = NULL; (slot = map_next(pages, slot));)
		if (slot->key >= first && slot->key <= last)
			vec_push(ret, slot->key);
}

// Slabs grow to a size that gets huge pages, without which most look-ups would miss the TLB.
static void add_slab(struct shadow *shadow)
{
	size_t count = ((size_t)1 << MIN(17 + shadow->slabs.count, 22)) / shadow->page_size;
	char *slab = alloc_large_zeros(count, shadow->page_size);
	vec_push(&shadow->slabs, slab);
	while (count--)
		vec_push(&shadow->unused, slab + count * shadow->page_size);
}

void *shadow_fetch(struct shadow *shadow, uint64_t page)
{
	void *memory = map_get_pointer(&shadow->pages, page);
	if (!memory) {
		if (!shadow->unused.count)
			add_slab(shadow);
		memory = memset(shadow->unused.at[--shadow->unused.count], 0, shadow->page_size);
		map_put_pointer(&shadow->pages, page, memory);
	}
	shadow->recent[page % RECENT_PAGES].tag = page + 1;
	return shadow->recent[page % RECENT_PAGES].memory = memory;
}

void *shadow_remove(struct shadow *shadow, uint64_t page)
{
	shadow->recent[page % RECENT_PAGES].tag = 0;
	vec_push(&shadow->unused, (void *)map_remove(&shadow->pages, page));
	return shadow->unused.at[shadow->unused.count - 1];
}

void shadow_deinit(struct shadow *shadow)
{
	vec_each (slab, &shadow->slabs)
		free(*slab);
	vec_free(&shadow->slabs);
	vec_free(&shadow->unused);
	map_free(&shadow->pages);
}
