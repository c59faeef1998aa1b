// SPDX-License-Identifier: GPL-2.0-or-later
// What `./bootstrap demo` profiles: it counts words, and its two sorts share one comparison.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

enum { WORDS = 1500000, LETTERS = 8 };

static char words[WORDS][LETTERS];

static int compare_words(const void *a, const void *b)
{
	return strcmp(a, b);
}

KEEP static void make_words(void)
{
	for (long i = 0; i < WORDS; i++)
		snprintf(words[i], LETTERS, "%lx", i * 2654435761 % 500009);
}

KEEP static long count_distinct(long count)
{
	long distinct = 1;
	qsort(words, count, LETTERS, compare_words);
	for (long i = 1; i < count; i++)
		distinct += compare_words(words[i - 1], words[i]) != 0;
	return distinct;
}

KEEP static void report_sample(void)
{
	printf("%ld distinct words in the first third\n", count_distinct(WORDS / 3));
	fflush(stdout);
}

KEEP static void report_all(void)
{
	printf("%ld distinct words in all\n", count_distinct(WORDS));
	fflush(stdout);
}

int main(void)
{
	make_words();
	report_sample();
	report_all();
	return 0;
}
