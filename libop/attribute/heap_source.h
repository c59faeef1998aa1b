// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A source that lives in the profiled processes, as the agent does, and reports their heaps and
 * watched bytes. Its records do not pass through the sampler's queue. Instead the recorder asks for
 * them just before each record of the sampler's, so that a sample is looked up in the heap of its
 * own moment.
 */
#pragma once

#include <stdint.h>

#include "libop/attribute/coverage.h"

struct heap_source {
	void *context;
	// Looks for new records. Those up to any time before this call are then known.
	void (*refresh)(void *context);
	// Passes the known records up to a time to recorder_take.
	void (*advance)(void *context, uint64_t limit_ns);
	// How well a process that is still running had been recorded by that time.
	enum coverage (*coverage)(void *context, uint32_t pid, uint64_t time_ns);
	// The same, once its program has ended; at the end of the run, the time is UINT64_MAX.
	enum coverage (*retire)(void *context, uint32_t pid, uint64_t time_ns);
	bool is_sparse; // it reports only some blocks, so their sums would mislead
	bool watches;	// it sends observations
};
