// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * depths TURNS [CPU...]: as many loads from L2 as from L3 and from RAM, that often on each of the
 * CPUs in turn. A turn takes about 1 ms. With TURNS below 0, it first waits for a line of input.
 */
#include <sched.h>
#include <stdio.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { WORDS = 1024, ROUNDS = 80 };

long in_l2[WORDS], in_l3[WORDS], in_ram[WORDS];

KEEP static void load(volatile long *words)
{
	for (int round = 0; round < ROUNDS; round++)
		for (long i = 0; i < WORDS; i++)
			(void)words[i];
}

KEEP static void work(long turns)
{
	while (turns--) {
		load(in_l2);
		load(in_l3);
		load(in_ram);
	}
}

int main(int argc, char **argv)
{
	plant(in_l2, sizeof(in_l2), (struct plant){.level = PLANTED_L2, .latency = 14});
	plant(in_l3, sizeof(in_l3), (struct plant){.level = PLANTED_L3, .latency = 50});
	plant(in_ram, sizeof(in_ram), (struct plant){.level = PLANTED_RAM, .latency = 300});
	long turns = strtol(argv[1], NULL, 10);
	if (turns < 0) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	if (argc == 2)
		work(labs(turns));
	for (int i = 2; i < argc; i++) {
		cpu_set_t cpus;
		CPU_ZERO(&cpus);
		CPU_SET(strtol(argv[i], NULL, 10), &cpus);
		if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
			return 1;
		work(labs(turns));
	}
	return 0;
}
