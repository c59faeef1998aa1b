// SPDX-License-Identifier: GPL-2.0-or-later
// swarm threads|processes COUNT MS: that many, each busy for that long.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static double ms;
static pthread_barrier_t all_alive;

KEEP static void *work(void *unused)
{
	pthread_barrier_wait(&all_alive);
	SPIN(ms);
	return unused;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	long count = strtol(argv[2], NULL, 10);
	ms = strtod(argv[3], NULL);
	if (strcmp(argv[1], "processes") == 0) {
		for (long i = 0; i < count; i++) {
			if (vfork() == 0) { // NOLINT
				execl(argv[0], argv[0], "threads", "1", argv[3], NULL);
				_exit(1);
			}
			if (i)
				wait(NULL);
		}
		return wait(NULL) < 0;
	}
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_barrier_init(&all_alive, NULL, count);
	for (long i = 1; i < count; i++)
		if (pthread_create(&threads[i], NULL, work, NULL))
			exit(1);
	work(NULL);
	for (long i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
	free(threads);
	return 0;
}
