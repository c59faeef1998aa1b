// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * operf's side of the tracer. The command runs under Valgrind with our tool, and each of its
 * processes connects to a socket here and becomes a stream of the trace (see libop/trace/trace.h).
 * Its records then come through shared memory.
 */
#pragma once

#include "daemon/command/workload.h"
#include "libop/trace/trace.h"

struct tracing;

// Runs the command, which is waiting to be released, and calls tracing_accept until it has ended.
typedef struct error *tracing_watcher(struct tracing *tracing, void *argument);

struct tracing {
	struct trace_driver driver;
	struct oplens_trace *trace;
	struct workload *workload, own_workload;
	unsigned wants;
	string_vec arguments;
	char *directory, *socket_path;
	int listener;
	uint32_t connections;
	struct map channels; // those that are open, under the trace's lock
	uint64_t tend_ns;    // the watcher's: when trace_tend is next due
	tracing_watcher *watch;
	void *argument;
};

// Call it as workload_fork is called. It borrows the workload, or has its own if that is NULL.
struct error *tracing_create(struct workload *workload, char *const *command, unsigned wants,
			     const struct passwd *user, struct tracing **ret);
// Only for one that was not opened.
void tracing_destroy(struct tracing *tracing);
// Makes the trace, which starts threads. It takes the tracing as its driver, even on failure.
struct error *tracing_open(struct tracing *tracing, struct oplens_trace **ret);
// Takes in the processes that wait at `listener`.
struct error *tracing_accept(struct tracing *tracing);
