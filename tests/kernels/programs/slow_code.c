// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * slow_code ROUNDS: runs the same loop in functions whose fetches and branches each fare in a way
 * of their own. Prints where each function begins and ends.
 */
#include <stdio.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { PASSES = 100000 };

// A section gives a function's bounds. Of the loop's four instructions one is a branch.
#define LOOP(name)                                                            \
	extern char __start_##name##_code[], __stop_##name##_code[];          \
	KEEP __attribute__((section(#name "_code"))) static void name(void)   \
	{                                                                     \
		long left = PASSES;                                           \
		__asm__ volatile("1: nop; nop; dec %0; jnz 1b" : "+r"(left)); \
	}
LOOP(usual)
LOOP(cold)
LOOP(lukewarm)
LOOP(aborted)
LOOP(mispredicted)
LOOP(nameless)

extern char __start_bounce_code[], __stop_bounce_code[];

KEEP __attribute__((section("bounce_code"))) static void bounce(void)
{
	__asm__ volatile("");
}

KEEP static void call_often(void)
{
	for (int pass = 0; pass < PASSES; pass++)
		bounce();
}

static void place(const char *name, char *start, char *end, struct plant how)
{
	plant(start, end - start, how);
	printf("%s %p %p\n", name, start, end);
}

#define PLACE(name, ...) \
	place(#name, __start_##name##_code, __stop_##name##_code, (struct plant){__VA_ARGS__})

int main(int argc, char **argv)
{
	PLACE(usual, .latency = 5);
	PLACE(cold, .level = PLANTED_RAM, .tlb = PLANTED_TLB_WALK, .latency = 300);
	PLACE(lukewarm, .level = PLANTED_L2, .tlb = PLANTED_TLB_L2, .latency = 20);
	PLACE(aborted, .flags = PLANTED_ABORTED_FETCH, .latency = 5);
	PLACE(mispredicted, .flags = PLANTED_MISPREDICTED, .latency = 5);
	PLACE(nameless, .flags = PLANTED_INVALID_RIP, .latency = 5);
	PLACE(bounce, .flags = PLANTED_MISPREDICTED, .latency = 5);
	for (int round = argc > 1 ? atoi(argv[1]) : 1; round--;) {
		usual();
		cold();
		lukewarm();
		aborted();
		mispredicted();
		nameless();
		call_often();
	}
	return 0;
}
