// SPDX-License-Identifier: GPL-2.0-or-later
/* perf_event_open itself, and what to tell a user when it says no. */
#pragma once

#include "libop/event/event.h"

// Returns a close-on-exec descriptor, or -1 with errno set.
int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group);
// An event that counts nothing, is disabled, and that any user may open on their own tasks.
struct perf_event_attr perf_dummy_attr(void);
// Whether the attr opens; otherwise errno is set.
bool perf_can_open(const struct perf_event_attr *attr, pid_t pid, int cpu);

// Whether perf events can be used on the target at all: pid 0 is ourselves, -1 every process.
struct error *access_check(pid_t pid, int cpu);
// Why opening an event failed with errnum, once access_check has passed, and what to do.
struct error *access_explain(const struct machine *machine, const struct event *event, int errnum);
// What would let this user have an event that was denied, or its kernel mode; NULL if it is not for
// lack of privilege. It can follow "needs".
char *access_remedy(const struct event *event);
// Raises the soft limits on descriptors and locked memory to the hard ones.
void access_raise_limits(void);
