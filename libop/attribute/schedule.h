// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Follows each thread on and off the CPUs, from context-switch records. Every moment of a thread's
 * life is accounted once: as running, asleep, or preempted.
 */
#pragma once

#include "libop/attribute/context.h"
#include "libop/attribute/tasks.h"

enum run_state {
	STATE_UNTRACKED,
	STATE_RUNNABLE, // running or preempted: its next switch will tell
	STATE_RUNNING,
	STATE_ASLEEP,
	STATE_PREEMPTED,
};

struct timeline {
	enum run_state state;
	uint64_t since_ns; // the time before that is accounted
	uint32_t cpu;	   // where it last ran
	bool counted;	   // this wait has been counted as a sample
	bool has_stack;	   // `stack` is that of this wait
	struct held_context stack;
};

enum tally {
	TALLY_RUN,
	TALLY_SLEEPS,
	TALLY_PREEMPTIONS,
	TALLY_MIGRATIONS,
	TALLY_TO_TASK,
	TALLY_TO_IDLE,
	TALLY_FROM_IDLE,
	TALLIES
};

struct schedule {
	struct tasks *tasks;
	struct context_builder *contexts;
	uint32_t wait_shapes[2]; // asleep, and preempted
	uint32_t tally_shapes[TALLIES];
	struct intern tallies; // since the last write, by task and CPU
};

// With `whole_cpus`, switches between any two tasks are seen, and so are those of the idle task.
struct schedule *schedule_create(struct tasks *tasks, struct context_builder *contexts,
				 bool whole_cpus);
void schedule_destroy(struct schedule *schedule);
// Takes a SWITCH, SWITCH_CPU_WIDE, FORK, COMM or EXIT record, after the tasks have.
void schedule_take(struct schedule *schedule, const struct record *record);
// Takes the sample that comes just before a thread is switched out.
void schedule_take_stack(struct schedule *schedule, const struct record *sample);
// Begins to follow the threads of a live process. With `cpus`, whose switches have gone unseen, it
// only begins again with the threads that ran there last.
void schedule_adopt(struct schedule *schedule, uint32_t pid, const id_vec *cpus, uint64_t now_ns);

enum settling {
	SETTLE_SOME, // running time, and waits that have lasted long
	SETTLE_ALL,
	SETTLE_AND_STOP, // all, since no records will come for a while
};

// Adds entries for the time up to now.
void schedule_settle(struct schedule *schedule, uint64_t now_ns, enum settling settling);
