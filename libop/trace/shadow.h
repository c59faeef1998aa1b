// SPDX-License-Identifier: GPL-2.0-or-later
/* Something for each page of a program's memory that has been touched. */
#pragma once

#include "libop/base/map.h"
#include "libop/base/vec.h"

enum { PAGE_BITS = 12, PAGE_BYTES = 1 << PAGE_BITS, RECENT_PAGES = 1 << 12 };

typedef VEC(uint64_t) page_vec;

// Lists the pages of a map that meet a range, in a time that the smaller of the two bounds.
void pages_in_range(const struct map *pages, uint64_t start, uint64_t size, page_vec *ret);

struct shadow {
	struct map pages;
	size_t page_size; // of what stands for one page, which begins as zeros
	VEC(void *) slabs, unused;
	struct {
		uint64_t tag; // the page's number plus 1
		void *memory;
	} recent[RECENT_PAGES];
};

void *shadow_fetch(struct shadow *shadow, uint64_t page);
// What is returned lasts until the next page is added.
void *shadow_remove(struct shadow *shadow, uint64_t page);
void shadow_deinit(struct shadow *shadow);

static inline void *shadow_page(struct shadow *shadow, uint64_t address)
{
	uint64_t page = address >> PAGE_BITS;
	return __builtin_expect(shadow->recent[page % RECENT_PAGES].tag == page + 1, 1)
		       ? shadow->recent[page % RECENT_PAGES].memory
		       : shadow_fetch(shadow, page);
}
