// SPDX-License-Identifier: GPL-2.0-or-later
/* Something for each page of a program's memory that has been touched. */
#pragma once

#include "libop/base/map.h"
#include "libop/base/vec.h"

enum { PAGE_BITS = 12, PAGE_BYTES = 1 << PAGE_BITS };

typedef VEC(uint64_t) page_vec;

// Lists the pages of a map that meet a range, in a time that the smaller of the two bounds.
void pages_in_range(const struct map *pages, uint64_t start, uint64_t size, page_vec *ret);

struct shadow {
	struct map pages;
	size_t page_size; // of what stands for one page, which begins as zeros
};

void *shadow_add_page(struct shadow *shadow, uint64_t page);
void shadow_deinit(struct shadow *shadow);

static inline void *shadow_page(struct shadow *shadow, uint64_t address)
{
	void *page = map_get_pointer(&shadow->pages, address >> PAGE_BITS);
	return __builtin_expect(page != NULL, 1) ? page
						 : shadow_add_page(shadow, address >> PAGE_BITS);
}
