// SPDX-License-Identifier: GPL-2.0-or-later
// crowd IDLE: that many idle threads, one that spins, and one that keeps starting brief ones.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

static void *idle(void *unused)
{
	pause();
	return unused;
}

KEEP static void *brief(void *unused)
{
	SPIN(20);
	return unused;
}

KEEP static void *steady(void *unused)
{
	SPIN(60000);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	for (long i = argc > 1 ? strtol(argv[1], NULL, 10) : 0; i > 0; i--)
		if (pthread_create(&thread, &small, idle, NULL))
			return 1;
	pthread_create(&thread, NULL, steady, NULL);
	puts("ready");
	fflush(stdout);
	for (int i = 0; i < 3000; i++) {
		pthread_create(&thread, NULL, brief, NULL);
		pthread_join(thread, NULL);
	}
	return 0;
}
