// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The part of the agent that samples for wasted accesses. At each tick of a thread's clock it picks
 * one byte of an access that is about to be made, and watches that until its next access.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>
#include <ucontext.h>

#include "daemon/agent/agent.h"
#include "libop/arch/foresight.h"
#include "libop/trace/verdict.h"

enum { REMEMBERED = 64, READ_CHUNKS = 16, CHUNK_STEP = 256, CHUNK_SIZE = CHUNK_STEP + 64 };

enum watch_state { WATCH_FREE, WATCH_AWAITS_FIRST, WATCH_AWAITS_SECOND };

struct watch {
	enum watch_state state;
	enum waste_kind kind;
	uint64_t address;      // of the byte
	struct foreseen first; // the access that was picked
	unsigned passes;       // accesses to let pass before that; then those that were no verdict
	double weight;	       // the bytes that it stands for
	uint64_t output;       // the thread's mark by then
	// Its operand as it loaded or stored it; and as the last access left it.
	uint8_t value[REMEMBERED], latest[REMEMBERED];
};

struct watcher {
	struct agent_post *post; // NULL once it has ended
	uint32_t asked;
	unsigned traps_untold; // since operf was last asked for anything
	bool is_unanswered;    // operf did not answer in time, and has not since
	uint64_t sends;
	struct watch watches[AGENT_WATCHES];
	uint64_t random;
	unsigned ticks;
	// The program's memory, as read since the signal came.
	struct {
		uint64_t start;
		size_t size;
		uint8_t bytes[CHUNK_SIZE];
	} chunks[READ_CHUNKS];
	size_t chunk_count;
	struct foresight foresight;
};

extern THREAD_LOCAL struct watcher *watcher;

// watch_events.c. Changes to the events take effect when operf is asked.

// Takes a post for the thread. False if there is none.
bool events_open(void);
void events_close(void);
// False if operf has not answered, or was not waited for.
bool events_ask(bool waits);
// How many watchpoints the thread has. They are opened at the first call.
size_t watchpoint_count(void);
void watchpoint_aim(const struct watch *watch);
void watchpoint_stop(const struct watch *watch);
// Starts the clock again, to tick after that share of its period.
void clock_restart(double share);
// Grows whenever the thread passes bytes to write, send or their kin.
uint64_t output_mark(void);

// watch_signals.c

// From now on the kernel builds this thread's signal frames there.
void signal_stack_begin(void *start, size_t size);
// False if the thread is running on it.
bool signal_stack_end(void);
// Keeps a SIGIO that stands for one of our signals from ending the program.
void signals_catch_overflow(void);

// watch.c

// Sets the first tick, and returns after how many nanoseconds of running it is due.
uint64_t watch_begin(void);
void watch_tick(const ucontext_t *context);
void watch_trap(struct watch *watch, const ucontext_t *context);
