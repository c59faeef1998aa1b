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
#include "libop/arch/x86_foresight.h"
#include "libop/trace/verdict.h"

/*
 * glibc keeps this one for setuid in threads. It lets no program handle, block or wait for it, and
 * so none of a program's own doings with signals get in our way.
 */
enum { OUR_SIGNAL = 33 };

enum { INSTRUCTIONS_IN_NS = 4 }; // at a guess, which only sets the scale of weights

enum { REMEMBERED = 64, READ_CHUNKS = 16, CHUNK_STEP = 256, CHUNK_SIZE = CHUNK_STEP + 64 };

struct event {
	int fd;		     // 0 if it is not open
	uint64_t id;	     // the kernel's, which shows whether the descriptor is still ours
	unsigned shots_used; // since it was last given more
	bool is_on;
};

enum watch_state { WATCH_FREE, WATCH_AWAITS_FIRST, WATCH_AWAITS_SECOND };

struct watch {
	struct event event;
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
	int watchdog; // the kernel's number for a timer
	bool has_ticked, has_watchdog, counts_instructions;
	struct event clock;
	int io_fd;
	uint64_t sends;
	struct watch watches[AGENT_WATCHES];
	uint64_t period, random;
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

extern _Thread_local struct watcher *watcher __attribute__((tls_model("initial-exec")));

// watch_events.c

// Opens the thread's events, after closing any that it has.
void events_open(void);
void events_close(void);
// Each turns the event on, and is false if it is gone.
bool event_start(struct event *event);
bool event_aim(struct event *event, uint64_t address, bool writes_only);
// Starts the clock again, to tick after that share of its period.
void clock_restart(double share);
void event_stop(struct event *event);
// Grows whenever the thread passes bytes to write, send or their kin.
uint64_t output_mark(void);

// watch.c

void watch_begin(void);
void watch_tick(const ucontext_t *context);
void watch_trap(struct watch *watch, const ucontext_t *context);
