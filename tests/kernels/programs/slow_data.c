// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * slow_data ROUNDS: accesses arrays that each fare in a way of their own, in the proportions that
 * test_memory.py lists. Prints where each array begins and ends.
 */
#include <stdio.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { WORDS = 64, PASSES = 4000 };

struct order {
	long id, price;
} orders[WORDS];
long rates[WORDS], recent[WORDS], scratch[WORDS], journal[WORDS];

// Unrolled, so that nearly every instruction is an access.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LOOP(name, type, statement)                                                         \
	KEEP static void name(volatile type *array, int units)                              \
	{                                                                                   \
		for (int pass = 0; pass < units * PASSES; pass++)                           \
			_Pragma("GCC unroll 64") for (int i = 0; i < WORDS; i++) statement; \
	}
// NOLINTEND(bugprone-macro-parentheses)
LOOP(read_words, long, (void)array[i])
LOOP(read_prices, struct order, (void)array[i].price)
LOOP(write_words, long, array[i] = pass)

KEEP static long *load_prices(void)
{
	return calloc(WORDS, sizeof(long));
}

KEEP static void quote(long *prices)
{
	read_words(prices, 1);
	read_prices(orders, 1);
}

KEEP static void convert(void)
{
	read_words(rates, 4);
	read_words(recent, 1);
	read_words(scratch, 1);
}

KEEP static void commit(void)
{
	write_words(journal, 3);
	write_words(rates, 1);
}

static void place(const char *name, void *start, size_t size, int level, int tlb, int latency)
{
	plant(start, size, (struct plant){.level = level, .tlb = tlb, .latency = latency});
	printf("%s %p %p\n", name, start, (char *)start + size);
}

int main(int argc, char **argv)
{
	long *prices = load_prices();
	place("load_prices", prices, sizeof(rates), PLANTED_RAM, PLANTED_TLB_WALK, 300);
	place("orders", orders, sizeof(orders), PLANTED_REMOTE_RAM, PLANTED_TLB_L1, 500);
	place("rates", rates, sizeof(rates), PLANTED_L3, PLANTED_TLB_L2, 50);
	place("recent", recent, sizeof(recent), PLANTED_L2, PLANTED_TLB_L1, 14);
	place("scratch", scratch, sizeof(scratch), PLANTED_L1, PLANTED_TLB_L1, 5);
	place("journal", journal, sizeof(journal), PLANTED_L1, PLANTED_TLB_WALK, 900);
	for (int round = argc > 1 ? atoi(argv[1]) : 1; round--;) {
		quote(prices);
		convert();
		commit();
	}
	free(prices);
	return 0;
}
