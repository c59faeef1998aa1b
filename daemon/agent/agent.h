// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The agent's own parts. It runs inside any program, at any moment: before constructors, in
 * signal handlers, under the loader's lock. So it allocates from no heap, keeps no descriptor,
 * never waits without a bound, and leaves errno alone. It makes system calls only between
 * calls_begin and calls_end, so that none is made once the program has forbidden them.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

#include "daemon/agent/protocol.h"
#include "libop/arch/raw_calls.h"

#define EXPORT __attribute__((visibility("default")))

#define IF_WATCHING __attribute__((weak, visibility("hidden"))) // NULL in the other agent
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

enum { PAGE = 4096, SEEN_CONTEXTS = 1 << 17 };

// With a lower limit on queued signals, those of watchpoints would often find no room.
enum { LEAST_PENDING_SIGNALS = 4 * AGENT_SHOTS };

enum phase { PHASE_NEW, PHASE_JOINING, PHASE_RECORDING, PHASE_OFF };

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
	uint32_t pid;
	uint64_t started_ns;
	_Atomic size_t mapped; // bytes of address space
	_Atomic uint32_t ring_count, next_to_reuse;
	struct ring {
		_Atomic int tid;
		struct agent_slot *slot;
		uint8_t *bytes;
		struct path *path;
	} rings[AGENT_SLOTS];
	_Alignas(PAGE) _Atomic uint64_t seen[SEEN_CONTEXTS]; // hashes that operf has the frames of
};

struct thread_state {
	bool busy;	     // within a hook: what is called from there is not the program's doing
	bool is_writing;     // a record, so that a signal handler may not
	int calls;	     // how deep it is within calls_begin
	long small_blocks;   // its allowance, in sparse.h
	uint64_t started_ns; // of the process that `ring` belongs to
	struct ring *ring;
	uint64_t head, room;		 // bytes that are known to be free from the head on
	uint64_t last_ns;		 // of its last record
	uintptr_t stack_low, stack_high; // what is known to be readable
	// So that an operator can tell whether it reached another hook.
	uint64_t hooks;
	const void *last_block;
};

extern THREAD_LOCAL struct thread_state thread;
// Both are NULL until the agent has found operf.
extern struct process_state *process;
extern struct agent_header *header;
extern _Atomic uint64_t generation;

// In a hook, which has a frame pointer.
#define CALLER()                                                     \
	((struct caller){(uintptr_t)__builtin_return_address(0),     \
			 (uintptr_t)__builtin_frame_address(0) + 16, \
			 *(uintptr_t *)__builtin_frame_address(0)})

static inline bool is_recording(void)
{
	return process && process->phase == PHASE_RECORDING;
}

// join.c

// Makes this process known to operf, if it is not yet. False if it is not being recorded.
bool agent_join(void);
// Whether the next program that this process runs could load the agent, and that find operf.
bool agent_is_within_reach(void);
// Maps a slot of the shared memory, or returns NULL.
void *slot_claim(enum slot_state use, struct agent_slot **ret);
// Private zeros, or NULL.
void *memory_map(size_t size);
// As libc remembers it, which takes no system call.
int own_tid(void);
// The child of vfork, or of a bare clone, runs on a thread that libc takes for its parent's.
bool is_on_borrowed_thread(void);
// Whether a debugger or the like had the program when it started.
bool was_traced(void);

// aside.c

// False if system calls may be forbidden; calls_end must then not follow.
bool calls_begin(void);
void calls_end(void);
void calls_forbid(void);
bool calls_are_forbidden(void);
// Sleeps for about 0.25 ms. Waits count these and not time, which passes while a job is stopped.
void nap(void);
// Tells operf what is missing from the recording of this process.
void agent_report(enum coverage coverage);
// Stops recording this process and those that it forks, and gives back what memory it can.
void agent_step_aside(enum coverage cause);
// The same for a process that has not joined.
void agent_stay_out(void);
bool agent_has_stepped_aside(void);
// The smaller of the limits on address space and on data.
uint64_t memory_limit(void);
// Whether so many more bytes leave the agent within its share of that limit.
bool memory_fits(size_t size, uint64_t limit);
// After the program has failed to get that much memory: whether it should now try again.
bool agent_gives_way(size_t size);

// sandbox.c

// Whether the program's code sets signal stacks without libc, as Go's does.
extern _Atomic bool has_raw_sigaltstack;
// Searches the code that has been loaded since the last call, and steps aside if need be.
void sandbox_search_images(void);
// Whether the seccomp filter at that address allows all the agent's system calls.
bool sandbox_allows_agent(uintptr_t program);

// exec.c

// From now on, programs that this process runs are not given the agent.
void exec_without_agent(void);

// ring.c

// Room for the largest record in this thread's ring, or NULL if nothing is being recorded.
struct agent_record *ring_begin(void);
// `backdate` saves reading the clock.
void ring_commit(struct agent_record *record, bool backdate);
// Wakes operf, if it sleeps.
void ring_bell(void);

// After a ring_begin that gave a record, once the ring, the path and the rules are done with.
static inline void ring_end(void)
{
	atomic_store_explicit(&thread.ring->slot->is_writing, false, memory_order_release);
}

// The agent that watches

void watch_start(void) IF_WATCHING;
// Takes its signal back if libc has just made its first thread.
void watch_notice_threads(void) IF_WATCHING;
// Puts a start of ours before that of a thread. Returns what watch_after_thread needs.
void *watch_before_thread(void *(**start)(void *), void **argument) IF_WATCHING;
void watch_after_thread(void *prepared, bool was_created) IF_WATCHING;
// Has operf close the events of all threads. With `waits`, no signal comes afterwards.
void watch_end_process(bool waits) IF_WATCHING;
// sigaltstack as the program is to see it. Returns a negated errno.
long signal_stack_change(const stack_t *stack, stack_t *old) IF_WATCHING;

// walk.c

// As much as can be read, without the risk of a fault; and the same for the stack from `sp` up.
size_t read_safely(void *to, uintptr_t from, size_t size);
size_t copy_stack(void *to, uintptr_t sp);
// Fills in the context and the size of a record, commits it, and remembers the context.
void walk_and_commit(struct agent_record *record, struct caller caller);
