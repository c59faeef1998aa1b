// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * How much of a process the agent recorded. Where it cannot observe a process without changing what
 * that does, it steps aside; the report then counts the process under the cause.
 */
#pragma once

#include <stdbool.h>

enum coverage {
	COVERAGE_WHOLE,
	COVERAGE_UNSEEN, // the agent never called from there
	COVERAGE_OWN_ALLOCATOR,
	// From here on, the agent stepped aside.
	COVERAGE_UNREAD,
	COVERAGE_NO_SLOT,
	COVERAGE_MEMORY_LIMIT,
	COVERAGE_LOCKED_MEMORY,
	COVERAGE_SIGNAL_LIMIT,
	// From here on, it also waits until none of its signals is on the way.
	COVERAGE_DEBUGGED,
	COVERAGE_SIGNAL_TAKEN,
	// From here on, it makes no system call either.
	COVERAGE_SANDBOX,
	COVERAGE_RAW_SANDBOX,
	COVERAGES
};

static inline bool coverage_is_aside(enum coverage coverage)
{
	return coverage > COVERAGE_OWN_ALLOCATOR;
}
