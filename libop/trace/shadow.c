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

void *shadow_add_page(struct shadow *shadow, uint64_t page)
{
	void *memory = alloc_touched_zeros(1, shadow->page_size);
	map_put_pointer(&shadow->pages, page, memory);
	return memory;
}

void shadow_deinit(struct shadow *shadow)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&shadow->pages, slot));)
		free(slot->pointer);
	map_free(&shadow->pages);
}
