// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Preloaded, it runs generic hardware events on the CPU clock, as if they occurred once a
 * nanosecond. `instructions` has a counter for RUNNING percent of the time: on every CPU, or only
 * on RIVAL_CPU. It then gives that share of its samples, and of its running time.
 * `branch-misses` takes the same turns, and never occurs.
 */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static unsigned char percent_lost[1 << 16]; // by descriptor

static long open_event(struct perf_event_attr attr, int pid, int cpu, int group, long flags)
{
	const char *running = getenv("RUNNING"), *rival_cpu = getenv("RIVAL_CPU");
	long percent = 100;
	if (attr.type == PERF_TYPE_HARDWARE) {
		bool occurs = (uint32_t)attr.config != PERF_COUNT_HW_BRANCH_MISSES;
		if (running && (!occurs || (uint32_t)attr.config == PERF_COUNT_HW_INSTRUCTIONS) &&
		    (!rival_cpu || strtol(rival_cpu, NULL, 10) == cpu))
			percent = strtol(running, NULL, 10);
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = percent && occurs ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_DUMMY;
		attr.sample_period = percent ? attr.sample_period * 100 / percent : 0;
	}
	long fd = REAL(syscall)(SYS_perf_event_open, &attr, pid, cpu, group, flags);
	if (fd >= 0)
		percent_lost[(uint16_t)fd] = 100 - percent;
	return fd;
}

long syscall(long number, ...)
{
	va_list list;
	long a[6];
	va_start(list, number);
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open && a[0])
		return open_event(*(struct perf_event_attr *)a[0], (int)a[1], (int)a[2], (int)a[3],
				  a[4]);
	return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int close(int fd)
{
	percent_lost[(uint16_t)fd] = 0;
	return REAL(close)(fd);
}

ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t got = REAL(read)(fd, buffer, size);
	uint64_t *words = buffer; // the count, and the times enabled and running
	if (got >= 24 && percent_lost[(uint16_t)fd])
		words[2] = words[2] * (100 - percent_lost[(uint16_t)fd]) / 100;
	return got;
}
