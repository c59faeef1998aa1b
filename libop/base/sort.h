// SPDX-License-Identifier: GPL-2.0-or-later
/* Sorting and searching arrays whose items begin with a uint64_t key. */
#pragma once

#include "libop/base/vec.h"

// Stable, ascending and linear in time. item_size must be a multiple of 8.
void sort_by_key(void *items, size_t count, size_t item_size);

// How many items of a sorted array have a key of at most `key`.
static inline size_t count_up_to(const void *items, size_t count, size_t item_size, uint64_t key)
{
	size_t low = 0;
	while (low < count) {
		size_t middle = (low + count) / 2;
		if (*(const uint64_t *)((const char *)items + middle * item_size) <= key)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

#define vec_sort_by_key(vec) sort_by_key((vec)->at, (vec)->count, vec_item_size(vec))
#define vec_count_up_to(vec, key) count_up_to((vec)->at, (vec)->count, vec_item_size(vec), key)
