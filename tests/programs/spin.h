// SPDX-License-Identifier: GPL-2.0-or-later
// Busy loops that take a known amount of their thread's CPU time, whatever else is running.
#pragma once

#include <time.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

// How many times sooner all spins end.
#ifndef PACE
#define PACE 1
#endif

static inline __attribute__((always_inline)) double cpu_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return PACE * ((double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6);
}

// A macro, so that the time is spent in the function that uses it.
#define SPIN(ms)                                                  \
	for (double end_ = cpu_ms() + (ms); cpu_ms() < end_;)     \
		for (unsigned turn_ = 0; turn_ < 200000; turn_++) \
	__asm__ volatile("")
