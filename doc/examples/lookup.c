// SPDX-License-Identifier: GPL-2.0-or-later
// Finds the bins of sorted values. Build it with -DFIXED for the cure; see doc/redundancy.md.
#include <stdio.h>
#include <stdlib.h>

#ifndef FIXED
#define FIXED 0
#endif

enum { EDGES = 400, VALUES = 2000000 };

__attribute__((noinline)) int find_bin(const long *edges, long value, int bin)
{
	while (bin + 1 < EDGES && edges[bin + 1] <= value)
		bin++;
	return bin;
}

int main(void)
{
	long *edges = malloc(EDGES * sizeof(*edges)), sum = 0;
	for (int i = 0; i < EDGES; i++)
		edges[i] = (long)i * (VALUES / EDGES);
	for (int value = 0, bin = 0; value < VALUES; value++) {
		bin = find_bin(edges, value, FIXED ? bin : 0);
		sum += bin;
	}
	printf("%ld\n", sum);
	free(edges);
	return 0;
}
