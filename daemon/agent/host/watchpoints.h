// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The clocks and hardware watchpoints of the threads that are sampled for wasted accesses. operf
 * holds these perf events for the agent, and has them signal the thread that they watch. A thread
 * of operf's does nothing but answer the posts of agent/protocol.h, since the program waits
 * meanwhile.
 */
#pragma once

#include "daemon/agent/host/clocks.h"
#include "libop/base/error.h"
#include "libop/base/vec.h"

struct watchpoints;

// Borrows the shared memory, whose settings have been filled in, and takes the clocks.
struct watchpoints *watchpoints_create(struct agent_watching *shared, struct clocks *clocks);
void watchpoints_destroy(struct watchpoints *watchpoints);
struct error *watchpoints_start(struct watchpoints *watchpoints);
// Closes the events of a process whose program ended at that time.
void watchpoints_retire(struct watchpoints *watchpoints, uint32_t pid, uint64_t time_ns);
/*
 * Closes all events, and adds a sentence for each cause of threads that lacked them, and for events
 * that never fired. `was_busy` says that the program ran for many periods.
 */
void watchpoints_finish(struct watchpoints *watchpoints, bool was_busy, string_vec *notes);

// A disabled watchpoint in a thread, or -1 with errno set.
int watchpoint_open(pid_t tid);
