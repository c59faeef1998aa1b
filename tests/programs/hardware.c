// SPDX-License-Identifier: GPL-2.0-or-later
// hardware CASE: loops whose behaviour in the caches and the branch predictor is known.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

enum { CHASE_WORDS = 1 << 27, STRIDE = 8 };

static unsigned long next_random(unsigned long *state)
{
	*state = *state * 6364136223846793005UL + 1442695040888963407UL;
	return *state >> 33;
}

KEEP static void resident(void)
{
	static volatile long words[1024];
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		for (long i = 0; i < 1 << 22; i++)
			(void)words[i % 1024];
}

KEEP static void chase(void *const volatile *at)
{
	for (double end = cpu_ms() + 4000; cpu_ms() < end;)
		for (long i = 0; i < 1 << 18; i++)
			at = *at;
}

static void far(void)
{
	void **words = malloc(sizeof(void *) * CHASE_WORDS);
	unsigned long state = 1;
	for (long i = 0; i < CHASE_WORDS; i += STRIDE) { // one random cycle through every line
		long other = i ? (long)(next_random(&state) % (i / STRIDE)) * STRIDE : 0;
		words[i] = words[other];
		words[other] = &words[i];
	}
	chase(words);
	free(words);
}

KEEP static void coin(void)
{
	unsigned long state = 1;
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		for (long i = 0; i < 1 << 20; i++)
			if (next_random(&state) & 1)
				__asm__ volatile("nop");
}

static _Alignas(128) long counters[64];

KEEP static void *count(void *counter)
{
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		for (long i = 0; i < 1 << 16; i++)
			__atomic_fetch_add((long *)counter, 1, __ATOMIC_RELAXED);
	return NULL;
}

static void pair(int distance)
{
	pthread_t other;
	pthread_create(&other, NULL, count, &counters[distance]);
	count(&counters[0]);
	pthread_join(other, NULL);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	if (strcmp(name, "resident") == 0)
		resident();
	else if (strcmp(name, "far") == 0)
		far();
	else if (strcmp(name, "coin") == 0)
		coin();
	else
		pair(strcmp(name, "padded") == 0 ? 32 : 1);
	return 0;
}
