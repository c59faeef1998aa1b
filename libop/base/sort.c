// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/sort.h"

typedef uint64_t __attribute__((may_alias)) word;

// One pass of a radix sort, on the byte of the key at `shift`.
static void distribute(const word *from, word *to, size_t count, size_t words, int shift)
{
	size_t starts[256] = {0};
	for (size_t i = 0; i < count; i++)
		starts[from[i * words] >> shift & 255]++;
	for (size_t digit = 0, sum = 0; digit < 256; digit++) {
		size_t size = starts[digit];
		starts[digit] = sum;
		sum += size;
	}
	for (const word *item = from; item < from + count * words; item += words) {
		word *target = to + starts[*item >> shift & 255]++ * words;
		for (size_t i = 0; i < words; i++)
			target[i] = item[i];
	}
}

void sort_by_key(void *items, size_t count, size_t item_size)
{
	size_t words = item_size / sizeof(word);
	word *from = items;
	uint64_t varying = 0;
	bool sorted = true;
	for (size_t i = 1; i < count; i++) {
		varying |= from[i * words] ^ from[0];
		sorted &= from[i * words] >= from[(i - 1) * words];
	}
	if (sorted)
		return;

	autofree word *spare = xcalloc(count, item_size);
	word *to = spare;
	for (int shift = 0; shift < 64; shift += 8) {
		if (!(varying >> shift & 255))
			continue;
		distribute(from, to, count, words, shift);
		word *filled = to;
		to = from;
		from = filled;
	}
	if (from != items)
		memcpy(items, from, count * item_size);
}
