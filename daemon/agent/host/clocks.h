// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The clock of a thread that is sampled for wasted accesses. It ticks once each time that it is
 * started, by sending the agent's signal to the thread. Ticks that are spaced by time favour code
 * that stalls, so with a PMU they are spaced by retired instructions.
 *
 * The signal always comes from a timer, which fires only in user mode. A counter's interrupt may
 * skid into a system call, where a signal would cut a wait short with EINTR, or outlive an exec and
 * be fatal. So a counter that overflows signals a thread of operf's, which has the timer fire at
 * once. Until then the timer is a watchdog, set to a few periods: its tick stands for no
 * instructions, and lets us see whether the counters still count.
 */
#pragma once

#include "daemon/agent/protocol.h"
#include "libop/base/vec.h"
#include "libop/event/machine.h"

struct clocks; // what those of one run have in common
struct clock;

// Tries the machine's counters; with NULL there are none. Ticks come `period_ns` apart on average.
struct clocks *clocks_create(const struct machine *machine, uint64_t period_ns);
// Each clock must have been closed.
void clocks_destroy(struct clocks *clocks);
bool clocks_count_instructions(const struct clocks *clocks);
// Adds a sentence if the timer had to stand in for counters.
void clocks_explain(const struct clocks *clocks, string_vec *notes);

// A stopped clock, which tells the post what each tick stands for; or NULL with errno set.
struct clock *clock_open(struct clocks *clocks, uint32_t tid, struct agent_post *post);
void clock_close(struct clock *clock);
// The descriptor that its signals carry.
int clock_descriptor(const struct clock *clock);
// Has it tick after that share of a period.
void clock_start(struct clock *clock, double share);

/*
 * Takes a new event, and returns it once it signals that thread; or -1 with errno set. The kernel
 * sends the signals with the rights of whoever called F_SETOWN_EX, and drops them if those fall
 * short.
 */
int event_route_signals(int event, uint32_t tid, int signal);
