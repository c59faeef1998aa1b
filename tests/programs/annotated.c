// SPDX-License-Identifier: GPL-2.0-or-later
// Takes a known number of page faults on each marked line, and spins in `varied`.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

#define INLINE static inline __attribute__((always_inline))

long shared_total;

INLINE void touch(volatile char *pages, long count)
{
	for (long i = 0; i < count; i++)
		pages[i * 4096] = 1; // 500 faults
}

KEEP static void left(volatile char *pages)
{
	touch(pages, 300); // 300 inlined
}

KEEP static void right(volatile char *pages)
{
	touch(pages, 200); // 200 inlined
	for (long i = 200; i < 300; i++)
		pages[i * 4096] = 2; // 100 faults
}

// Instructions of many kinds.
KEEP static long varied(const signed char *bytes, int count, long (*next)(long), double *real)
{
	long sum = 0;
	SPIN(60);
	for (int i = 0; i < count; i++) {
		sum += bytes[i] > 3 ? next(bytes[i]) / count : (unsigned char)bytes[i];
		*real *= (double)sum;
		__atomic_fetch_add(&shared_total, 1, __ATOMIC_RELAXED);
	}
	return (sum ^ 0x123456789abc) + (long)strlen((const char *)bytes);
}

int main(void)
{
	char *pages =
		mmap(NULL, 600 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(pages, 600 * 4096, MADV_NOHUGEPAGE);
	left(pages);
	right(pages + 300 * 4096);
	double real = 1;
	void *volatile block = malloc(4 << 20);
	free(block);
	return !varied((const signed char *)"abc", 3, labs, &real);
}
