// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The open perf events of a recording. One of the user's events may need several attrs, as on a CPU
 * with two kinds of core; each attr is a channel. A channel is opened on each of its CPUs for each
 * target thread, and all descriptors of one CPU write to that CPU's ring.
 */
#pragma once

#include "daemon/rings/ring.h"
#include "libop/base/map.h"
#include "libop/event/counting.h"

enum { ATTACH_ROUNDS = 8 }; // of listing threads and opening their events, while new ones start

enum target_kind { TARGET_COMMAND, TARGET_PROCESS, TARGET_SYSTEM };

struct target {
	enum target_kind kind;
	pid_t pid;		      // a command must not have called exec yet
	bool switches, data_mappings; // records of these are wanted too
};

// An attr to open on some CPUs.
struct channel {
	struct stream_event stream; // first, so that either leads to the other
	const struct event *event;  // NULL for the one that tracks processes
	const id_vec *cpus;	    // NULL or empty for all
	bool follows;		    // it is in the group of the channel before it
	bool whole_cpu;		    // it is opened for every task, whatever the target
	bool needs_counter;	    // in the hardware, and so may have to wait for one
	bool is_reference;	    // see daemon/rings/multiplexing.h; it is the last channel
};

struct open_counter {
	int fd;
	uint32_t ring; // a position in `rings`
	uint64_t id;
	struct count_reading seen;
	const struct channel *channel;
};

struct counters {
	const struct machine *machine;
	struct target target;
	VEC(struct channel) channels; // they do not move once one is open
	VEC(struct ring) rings;
	VEC(struct open_counter) open;
	struct map by_id; // to struct stream_event
	size_t ring_size, smallest_copy;
	double ring_seconds; // how long a busy CPU takes to fill its ring
	uint64_t lost_by_closed;
	bool may_repeat; // a thread may be sampled both by its own events and by inherited ones
};

/*
 * Opens prepared events, which it borrows, disabled; those of a command start at its exec. On
 * failure the caller still closes the counters.
 */
struct error *counters_open(struct counters *counters, const struct machine *machine,
			    const event_vec *events, struct target target, string_vec *notes);
void counters_close(struct counters *counters);
void counters_enable(struct counters *counters, bool enable);
// NULL if that CPU has none.
const struct ring *counters_ring(const struct counters *counters, uint32_t cpu);
// For a CPU that has come on line: adds a ring if it has none, and opens its whole-CPU events anew.
struct error *counters_add_cpu(struct counters *counters, uint32_t cpu);
// Opens a running thread's events on such a CPU. Like those of the CPU, they begin disabled.
struct error *counters_add_thread(struct counters *counters, pid_t tid, uint32_t cpu);
struct count_reading counter_read(const struct open_counter *counter);
// What a counter's times have gained since the last call.
struct count_reading counter_read_gain(struct open_counter *counter);
// The records that the kernel could not write, where it keeps count; else 0.
uint64_t counters_lost(const struct counters *counters);
