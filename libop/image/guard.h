// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A guard lets a thread survive the parsing of a malformed file. elfutils is not proof against
 * every input: it may crash, abort, overflow the stack, loop or allocate without end, and a mapped
 * file that is cut short raises SIGBUS. Within a guarded scope each of these is a jump back to the
 * start of the scope, from a signal handler on a stack of its own.
 *
 * The jump skips all clean-up, so guarded code takes no locks, and what it was working on must be
 * abandoned: a guard that has failed refuses every later entry. A fault inside malloc cannot be
 * recovered from, and ends the process; the bulk of parsing is therefore done in other processes
 * (see worker.h). Signals that are not a guard's go to the handlers that were there.
 */
#pragma once

#include <setjmp.h>

#include "libop/image/account.h"

enum parse_failure {
	PARSE_OK,
	PARSE_CRASHED,
	PARSE_CUT_SHORT,
	PARSE_TOO_SLOW,
	PARSE_TOO_LARGE,
	PARSE_FAILURES
};

// A phrase for reports, about "it", the file; NULL for PARSE_OK.
const char *parse_failure_cause(enum parse_failure failure);

struct guard {
	uint64_t most_ns;	 // of CPU time in one scope; 0 for no limit, on memory either
	uint64_t most_bytes;	 // by which one scope may grow the process
	struct account *account; // is charged the time, and the memory that a failure leaks
	volatile enum parse_failure failure;
};

// Enough for elf_file_open.
#define HEADERS_GUARD ((struct guard){.most_ns = NS_PER_S, .most_bytes = 256 << 20})
// Enough for the symbols of any file, and for finding its debug file.
#define SYMBOLS_GUARD ((struct guard){.most_ns = 60 * NS_PER_S, .most_bytes = UINT64_C(4) << 30})

struct guard_scope {
	struct guard *guard;
	struct guard_scope *outer;
	uint64_t spent_ns, first_faults, first_peak_kib;
	sigjmp_buf start;
};

// For GUARD_OR_RETURN.
void guard_enter(struct guard_scope *scope);
void guard_leave(const struct guard_scope *scope);

// Guards the rest of the function, which returns the value if the guard fails or has failed.
#define GUARD_OR_RETURN(the_guard, value)                     \
	if ((the_guard)->failure)                             \
		return value;                                 \
	cleanup(guard_leave) struct guard_scope guard_scope_; \
	guard_scope_.guard = (the_guard);                     \
	if (sigsetjmp(guard_scope_.start, 0))                 \
		return value;                                 \
	guard_enter(&guard_scope_)

// For a process that had better die of a fault: its guards do nothing from now on.
void guard_disable(void);
/*
 * Whether this is one of our commands. In a client of the library we start no timers and no
 * processes, which it would notice; so there guards have no limits.
 */
bool guard_owns_process(void);
