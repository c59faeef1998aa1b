// SPDX-License-Identifier: GPL-2.0-or-later
// Takes 3000 page faults in a burst and 1000 slowly, and spins as long as that takes and more.
#include <sys/mman.h>

#include "spin.h"

static char *fresh_pages(size_t count)
{
	char *pages = mmap(NULL, count * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);
	madvise(pages, count * 4096, MADV_NOHUGEPAGE);
	return pages;
}

KEEP static void burst(volatile char *pages)
{
	for (long i = 0; i < 3000; i++)
		pages[i * 4096] = 1;
}

KEEP static void trickle(volatile char *pages)
{
	for (long i = 0; i < 1000; i++) {
		pages[i * 4096] = 1;
		SPIN(0.2);
	}
}

int main(void)
{
	trickle(fresh_pages(1000));
	burst(fresh_pages(3000));
	return 0;
}
