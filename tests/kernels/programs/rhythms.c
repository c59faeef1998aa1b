// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * rhythms CASE MILLISECONDS: work that comes in a certain rhythm.
 *   even      one process, on the CPU that it is given
 *   steady    two processes, one on each CPU, which then change places
 *   switches  two processes that wake each other
 *   forks     a process that works a little between brief children
 *   bursts    mispredicted branches for 3 ms in every 40
 */
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

// Two instructions a turn, of which one is a branch.
#define RUN(ms)                                                \
	for (long turns = (long)((ms)*500000); turns; turns--) \
	__asm__ volatile("")

KEEP static void work(double ms)
{
	RUN(ms);
}

extern const char __start_erratic[], __stop_erratic[]; // NOLINT

KEEP __attribute__((section("erratic"))) static void mispredict(double ms)
{
	RUN(ms);
}

static void move_to(int cpu)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

static void steady(double ms)
{
	int cpu = fork() == 0;
	move_to(cpu);
	work(ms / 4);
	move_to(!cpu);
	work(ms / 4);
	wait(NULL);
}

static void switches(double ms)
{
	int there[2], back[2];
	char token = 0;
	move_to(0);
	if (pipe(there) || pipe(back))
		exit(1);
	if (fork() == 0) {
		close(there[1]);
		while (read(there[0], &token, 1) == 1 && write(back[1], &token, 1) == 1)
			continue;
		return;
	}
	for (int i = 0; i < ms * 100; i++)
		if (write(there[1], &token, 1) != 1 || read(back[0], &token, 1) != 1)
			exit(1);
	close(there[1]);
	wait(NULL);
}

static void forks(double ms)
{
	move_to(0);
	for (int i = 0; i < ms * 5; i++) {
		work(0.2);
		if (fork() == 0)
			_exit(0);
		wait(NULL);
	}
}

static void bursts(double ms)
{
	plant(__start_erratic, __stop_erratic - __start_erratic,
	      (struct plant){.flags = PLANTED_MISPREDICTED});
	for (int i = 0; i < ms / 40; i++) {
		mispredict(3);
		work(37);
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	(strcmp(argv[1], "even") == 0	    ? work
	 : strcmp(argv[1], "switches") == 0 ? switches
	 : strcmp(argv[1], "forks") == 0    ? forks
	 : strcmp(argv[1], "bursts") == 0   ? bursts
					    : steady)(strtod(argv[2], NULL));
	return 0;
}
