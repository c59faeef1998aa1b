// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * hardware CASE: loops whose behaviour in the processor is known, for oplens-check. It is installed
 * as oplens-known-answers.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

// Exported, so that the name outlasts a packager's strip.
#define NAMED(declaration) \
	declaration;       \
	KEEP declaration

enum { CHASE_WORDS = 1 << 27, STRIDE = 8, SCATTERED_WORDS = 1 << 25, SMALL_WORDS = 1024 };

static volatile long small[SMALL_WORDS];

static unsigned long next_random(unsigned long *state)
{
	*state = *state * 6364136223846793005UL + 1442695040888963407UL;
	return *state >> 33;
}

static void *allocate(size_t words)
{
	void *block = calloc(words, sizeof(long));
	if (!block) {
		perror("calloc");
		exit(1);
	}
	return block;
}

NAMED(void spin(double ms))
{
	SPIN(ms);
}

NAMED(void heavy(void))
{
	spin(30);
}

NAMED(void light(void))
{
	spin(10);
}

static void shares(void)
{
	for (int i = 0; i < 20; i++) {
		heavy();
		light();
	}
}

// 2,000,000,000 instructions.
static void counted(void)
{
	long turns = 1000000000;
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns));
}

NAMED(void reread(long count))
{
	for (long i = 0; i < count; i++)
		(void)small[i & (SMALL_WORDS - 1)];
}

static void resident(void)
{
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		reread(1 << 22);
}

NAMED(void chase(void *const volatile *at))
{
	for (double end = cpu_ms() + 4000; cpu_ms() < end;)
		for (long i = 0; i < 1 << 18; i++)
			at = *at;
}

NAMED(void far(void))
{
	void **words = allocate(CHASE_WORDS);
	unsigned long state = 1;
	for (long i = 0; i < CHASE_WORDS; i += STRIDE) { // one random cycle through every line
		long other = i ? (long)(next_random(&state) % (i / STRIDE)) * STRIDE : 0;
		words[i] = words[other];
		words[other] = &words[i];
	}
	chase(words);
	free(words);
}

NAMED(void coin(void))
{
	unsigned long state = 1;
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		for (long i = 0; i < 1 << 20; i++)
			if (next_random(&state) & 1)
				__asm__ volatile("nop");
}

static _Alignas(128) long counters[64];

NAMED(void *count(void *counter))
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

static void shared(void)
{
	pair(1);
}

static void padded(void)
{
	pair(32);
}

// Of the words that are loaded, one in four is as it was the last time.
static void quarter(void)
{
	long pass = 0;
	for (double end = cpu_ms() + 1500; cpu_ms() < end;)
		for (int round = 0; round < 1000; round++, pass++) {
			for (int i = 0; i < SMALL_WORDS; i++)
				small[i] = i % 4 ? pass : 0;
			reread(SMALL_WORDS);
		}
}

// Each load waits for the one before, and finds a value that has changed.
NAMED(void scatter(volatile unsigned long *words, unsigned long *state, long count))
{
	for (unsigned long at = *state; count--; *state = at) {
		volatile unsigned long *word = &words[next_random(&at) % SCATTERED_WORDS];
		unsigned long value = *word;
		*word = value + 1;
		at += value;
	}
}

// 95% of the loads are redundant, but most of the time goes to the others.
static void stalls(void)
{
	unsigned long *words = allocate(SCATTERED_WORDS), state = 1;
	for (long i = 0; i < SCATTERED_WORDS; i += 512)
		words[i] = 1;
	for (double end = cpu_ms() + 2000; cpu_ms() < end;) {
		scatter(words, &state, 100000);
		reread(1900000);
	}
	free(words);
}

// Prints how many system calls a signal has cut short.
static void calls(void)
{
	long interrupted = 0;
	for (double end = cpu_ms() + 500; cpu_ms() < end;)
		for (int i = 0; i < 1000; i++) {
			reread(20);
			interrupted += poll(NULL, 0, 0) < 0 && errno == EINTR;
		}
	printf("%ld\n", interrupted);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {{"shares", shares}, {"counted", counted}, {"resident", resident},
		     {"far", far},	 {"coin", coin},       {"shared", shared},
		     {"padded", padded}, {"quarter", quarter}, {"stalls", stalls},
		     {"calls", calls}};
	for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	fputs("This is a part of oplens-check; run that.\n", stderr);
	return 2;
}
