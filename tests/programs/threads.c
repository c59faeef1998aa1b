// SPDX-License-Identifier: GPL-2.0-or-later
// threads COUNT ROUNDS: that many busy threads, each a dozen calls deep.
#include <pthread.h>
#include <stdlib.h>

#include "spin.h"

static long rounds;

KEEP static unsigned long mix(unsigned long value, int depth)
{
	volatile unsigned long frame[32];
	frame[depth] = value;
	for (int i = 0; i < 100; i++)
		value = value * 6364136223846793005UL + (value >> 33);
	return depth ? mix(value, depth - 1) ^ frame[depth] : value;
}

KEEP static void *worker(void *result)
{
	for (long i = 0; i < rounds; i++)
		*(volatile unsigned long *)result = mix(i, 12);
	return NULL;
}

int main(int argc, char **argv)
{
	static pthread_t threads[4096];
	static unsigned long results[4096][8];
	long count = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
	if (count < 1 || count > 4096)
		return 2;
	rounds = strtol(argv[2], NULL, 10);
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, worker, results[i]))
			return 1;
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
