// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * wasteful CASE, for sampled redundancy:
 *   moving     spends as long on redundant loads, on CPU 1, as on others, on CPU 0. The others
 *              stall, so three quarters of the 213 MB that the model counts are redundant
 *   staying    the same on CPU 0 alone, since the timers of a guest's CPUs run unevenly
 *   robbed     as that, but a third of the way through it pins every counter
 *   calling    prints how many system calls a signal has cut short, with interrupts that skid
 *   hog CMD... pins every counter, and runs a command
 */
#include <errno.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { WORDS = 1000, PASSES = 1000, ROUNDS = 20, MOST_COUNTERS = 16, CODE = 128 };

long steady[WORDS], changing[WORDS];

KEEP __attribute__((aligned(CODE))) static void reread(int passes, int words)
{
	while (passes--)
		for (long i = 0; i < words; i++)
			__asm__ volatile("mov %0, %%rax" : : "m"(steady[i]) : "rax");
}

KEEP __attribute__((aligned(CODE))) static void increment(int passes)
{
	while (passes--)
		for (long i = 0; i < WORDS; i++)
			__asm__ volatile("incq %0" : "+m"(changing[i]));
}

static void move_to(int cpu)
{
	cpu_set_t set = {0};
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		abort();
}

// A hybrid part has a PMU for each CPU, of types that cannot be known beforehand.
static void pin_all_counters(void)
{
	static const char *const pmus[] = {"cpu", "cpu_core", "cpu_atom"};
	for (size_t i = 0; i < sizeof(pmus) / sizeof(*pmus); i++) {
		char path[100], type[16] = "";
		snprintf(path, sizeof(path), "/sys/bus/event_source/devices/%s/type", pmus[i]);
		FILE *file = fopen(path, "re");
		if (!file || !fgets(type, sizeof(type), file) || fclose(file))
			continue;
		struct perf_event_attr attr = {.type = strtoul(type, NULL, 10),
					       .size = sizeof(attr),
					       .config = 0xc0,
					       .pinned = 1};
		for (int event = 0; event < 2 * MOST_COUNTERS; event++)
			syscall(SYS_perf_event_open, &attr, -1, event % 2, -1, 0);
	}
}

static void calling(void)
{
	plants()->least_skid = plants()->most_skid = 200;
	long interrupted = 0;
	for (int i = 0; i < 30000; i++) {
		reread(1, 100);
		interrupted += poll(NULL, 0, 0) < 0 && errno == EINTR;
	}
	printf("%ld\n", interrupted);
}

int main(int argc, char **argv)
{
	if (argc > 2) {
		pin_all_counters();
		return execvp(argv[2], argv + 2);
	}
	if (strcmp(argv[1], "calling") == 0) {
		calling();
		return 0;
	}
	plant(increment, CODE / 2, (struct plant){.stall = 2});
	for (int round = 0; round < ROUNDS; round++) {
		if (round == ROUNDS / 3 && strcmp(argv[1], "robbed") == 0)
			pin_all_counters();
		move_to(strcmp(argv[1], "moving") == 0);
		reread(PASSES, WORDS);
		move_to(0);
		increment(PASSES);
	}
	return 0;
}
