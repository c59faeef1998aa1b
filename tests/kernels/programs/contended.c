// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * contended ROUNDS: two threads, each on a CPU of its own, share one line falsely and another
 * truly. They also read a line that nobody writes, and each writes a padded one.
 */
#include <pthread.h>
#include <sched.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { LINE = 64, PASSES = 1000 };

#define LINE_ALIGNED __attribute__((aligned(LINE)))
#define REPEAT(statement) _Pragma("GCC unroll 20") for (int i = 0; i < PASSES; i++) statement

volatile struct LINE_ALIGNED {
	long sent, received;
} counters;
volatile struct LINE_ALIGNED {
	long value;
} limit, padded[2];
static long *total;
static int rounds;

KEEP static void count(volatile long *counter)
{
	REPEAT(*counter = *counter + 1);
}

KEEP static void add_to_total(long *sum)
{
	REPEAT(__atomic_fetch_add(sum, 1, __ATOMIC_RELAXED));
}

KEEP static void check_limit(void)
{
	REPEAT((void)limit.value);
}

KEEP static void *work(void *second)
{
	cpu_set_t cpus = {0};
	CPU_SET(second != NULL, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
		abort();
	for (int round = 0; round < rounds; round++) {
		count(second ? &counters.received : &counters.sent);
		count(&padded[second != NULL].value);
		add_to_total(total);
		check_limit();
	}
	return NULL;
}

KEEP static long *new_total(void)
{
	return aligned_alloc(LINE, LINE);
}

int main(int argc, char **argv)
{
	rounds = argc > 1 ? atoi(argv[1]) : 1;
	total = new_total();
	*total = 0;
	plant(&counters, LINE, (struct plant){.level = PLANTED_HITM, .latency = 100});
	plant(total, LINE, (struct plant){.level = PLANTED_HITM, .latency = 200});
	plant(&limit, LINE, (struct plant){.level = PLANTED_L3, .latency = 50});
	pthread_t thread;
	if (pthread_create(&thread, NULL, work, &thread))
		abort();
	work(NULL);
	pthread_join(thread, NULL);
	return 0;
}
