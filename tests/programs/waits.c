// SPDX-License-Identifier: GPL-2.0-or-later
// Threads whose sleeps, lock waits and migrations are known. Each prints what getrusage says of it.
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "spin.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static double wall_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void pin(int cpu)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

KEEP static void nap(void)
{
	for (int i = 0; i < 30; i++)
		usleep(10000);
}

KEEP static void locked(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
}

KEEP static void wander(void)
{
	for (int i = 1; i <= 40; i++)
		pin(i % 2);
}

KEEP static void compete(void)
{
	SPIN(250);
}

struct job {
	const char *name;
	void (*run)(void);
	pthread_t thread;
	double started_ms;
};

static void *work(void *context)
{
	struct job *job = context;
	struct rusage usage;
	job->run();
	getrusage(RUSAGE_THREAD, &usage);
	printf("{\"name\": \"%s\", \"tid\": %d, \"voluntary\": %ld, \"preemptions\": %ld, \"cpu_ms\": %f, \"wall_ms\": %f}\n",
	       job->name, gettid(), usage.ru_nvcsw, usage.ru_nivcsw, cpu_ms(),
	       wall_ms() - job->started_ms);
	return NULL;
}

int main(void)
{
	struct job jobs[] = {{.name = "nap", .run = nap},
			     {.name = "locked", .run = locked},
			     {.name = "wander", .run = wander},
			     {.name = "compete", .run = compete},
			     {.name = "rival", .run = compete}};
	pin(0);
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < sizeof(jobs) / sizeof(*jobs); i++) {
		jobs[i].started_ms = wall_ms();
		pthread_create(&jobs[i].thread, NULL, work, &jobs[i]);
	}
	usleep(600000);
	pthread_mutex_unlock(&lock);
	for (size_t i = 0; i < sizeof(jobs) / sizeof(*jobs); i++)
		pthread_join(jobs[i].thread, NULL);
	return 0;
}
