// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Processes and threads as they were at each record's time, built from the records of fork, exec,
 * mmap and exit. On a live machine, /proc fills in what came before or was lost.
 *
 * In a recording of the whole system, a process with many mappings or with generated code is
 * charged to its user's account. If that is exhausted the process is left out: its samples count in
 * one module that says so, until the account can pay for reading its mappings from /proc.
 */
#pragma once

#include "libop/attribute/cgroups.h"
#include "libop/attribute/modules.h"
#include "libop/attribute/sink.h"
#include "libop/base/clock.h"

enum {
	TASK_NAME_SIZE = 16,
	FREE_MAPPINGS = 256,	 // of files in one process, for which nobody is charged
	MOST_MAPPINGS = 1 << 16, // the kernel's usual limit
};

struct process {
	uint32_t pid, ancestor;
	uint32_t threads; // references
	char name[TASK_NAME_SIZE];
	address_space space;
	struct module *application; // a reference; NULL until it is mapped
	struct image *anonymous;    // a reference, or NULL
	uint32_t version;	    // changes with its name or application
	uint32_t losses;	    // of those of the table, how many its mappings allow for
	uint64_t read_ns;	    // when it was last read from /proc
	struct process_user user;
	struct account *account; // that is charged for `charged_bytes`
	uint64_t charged_bytes;
	size_t mappings_checked; // how many it had when they were last compared with /proc
	bool is_left_out;	 // all of it
	bool lacks_mappings;	 // all or some are left out
};

struct thread {
	uint32_t tid;
	struct process *process;
	char name[TASK_NAME_SIZE];
	uint64_t exited_ns; // 0 while it lives
	uint64_t cgroup;    // as of its last sample
	// Its row in the profile, and what that was made from.
	uint32_t task, task_epoch, task_version;
	struct timeline *timeline; // owned; NULL unless scheduling is recorded
	void (*timeline_destroy)(struct timeline *timeline);
};

struct tasks {
	struct modules modules;
	struct map processes, threads;
	struct cgroups cgroups;
	address_space kernel;
	uint64_t realtime_offset_ns; // added to a record's time
	uint32_t losses, losses_swept, sweeps;
};

// Whether the name of a mapping is no file's.
bool path_is_anonymous(const char *path);

void tasks_deinit(struct tasks *tasks);
// Applies a FORK, EXIT, COMM, CGROUP, MMAP or MMAP2 record.
void tasks_apply(struct tasks *tasks, const struct record *record);
// A thread, with the mappings of its process as right as can be had.
struct thread *tasks_thread(struct tasks *tasks, uint32_t pid, uint32_t tid);
// The same for the thread of a record, whose time and cgroup are noted.
struct thread *tasks_thread_of(struct tasks *tasks, const struct record *record);
// The thread's row in the sink's profile.
uint32_t tasks_row(const struct tasks *tasks, struct sink *sink, struct thread *thread);

static inline uint64_t tasks_time_us(const struct tasks *tasks, uint64_t time_ns)
{
	return (time_ns + tasks->realtime_offset_ns) / NS_PER_US;
}

// Who pays for a process; NULL if nobody does.
struct account *tasks_account(struct tasks *tasks, uint32_t pid);
// Reads a live process from /proc.
void tasks_read_process(struct tasks *tasks, uint32_t pid);
// Forgets what ended a while before this time.
void tasks_sweep(struct tasks *tasks, uint64_t now_ns);
