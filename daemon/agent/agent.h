// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The agent's own parts. It runs inside any program, at any moment: before constructors, in
 * signal handlers, under the loader's lock. So it takes no lock, allocates from no heap, keeps no
 * descriptor but those of watch.h, and leaves errno alone.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/agent/protocol.h"

#define EXPORT __attribute__((visibility("default")))

// Every hooked function takes words and returns one.
typedef void *(*next_fn)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

enum { SEEN_CONTEXTS = 1 << 17 };

// The state of a function at a call that it made.
struct caller {
	uintptr_t pc, sp, fp;
};

struct path_frame {
	struct caller at;
	uintptr_t fp_slot;	  // where `at.fp` was read from, if that matters
	uintptr_t caller_fp_slot; // where it saved its caller's, or 0
	uint64_t hash;		  // of the context down to here
	bool needs_fp;		  // to find its callers
};

// A thread's last context, of which the next mostly shares all but a few frames.
struct path {
	size_t count;
	uint64_t generation;
	enum agent_ending ending;
	struct path_frame frames[AGENT_MOST_FRAMES]; // outermost first
	struct path_frame walked[AGENT_MOST_FRAMES]; // innermost first
};

// The kernel wipes it in the child of a fork, which then begins anew.
struct process_state {
	_Atomic int phase;
	struct agent_slot *rules_slot;
	const struct agent_rule_entry *rules;
	uint64_t started_ns;
	_Atomic uint32_t lane_count, next_to_reuse;
	struct lane {
		_Atomic int tid;
		struct agent_slot *slot;
		uint8_t *bytes;
		struct path *path;
	} lanes[AGENT_SLOTS];
	_Atomic uint64_t seen[SEEN_CONTEXTS]; // hashes that operf has the frames of
};

struct thread_state {
	bool busy;	     // within a hook: what is called from there is not the program's doing
	bool is_writing;     // a record, so that a signal handler may not
	long small_blocks;   // its allowance, in sparse.h
	uint64_t started_ns; // of the process that `lane` belongs to
	struct lane *lane;
	uint64_t head, room;		 // bytes that are known to be free from the head on
	uint64_t last_ns;		 // of its last record
	uintptr_t stack_low, stack_high; // what is known to be readable
	// So that an operator can tell whether it reached another hook.
	uint64_t hooks;
	const void *last_block;
};

extern _Thread_local struct thread_state thread __attribute__((tls_model("initial-exec")));
extern struct process_state *process;
extern _Atomic uint64_t generation;

// In a hook, which has a frame pointer.
#define CALLER()                                                     \
	((struct caller){(uintptr_t)__builtin_return_address(0),     \
			 (uintptr_t)__builtin_frame_address(0) + 16, \
			 *(uintptr_t *)__builtin_frame_address(0)})

// Room for the largest record in this thread's lane, or NULL if nothing is being recorded.
struct agent_record *lane_begin(void);
// `backdate` saves reading the clock.
void lane_commit(struct agent_record *record, bool backdate);
// NULL until a lane has been begun.
struct agent_header *lane_header(void);
void lane_report(enum agent_trouble trouble);
// Wakes operf, if it sleeps.
void lane_ring(void);

// In the agent that watches: takes its signal back if libc has just made its first thread.
void watch_notice_threads(void) __attribute__((weak, visibility("hidden")));

// As much as can be read, without the risk of a fault; and the same for the stack from `sp` up.
size_t read_safely(void *to, uintptr_t from, size_t size);
size_t copy_stack(void *to, uintptr_t sp);
// Fills in the context and the size of a record, commits it, and remembers the context.
void walk_and_commit(struct agent_record *record, struct caller caller);
