// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The thread that empties the rings. It only copies records into memory, and so never waits for
 * symbols or the disk. If samples pile up there, it cuts their stacks, and in the end drops them.
 * Other records have a limit of their own, and those of a process that floods it go first. Whatever
 * is dropped is counted.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/rings/counters.h"
#include "libop/base/queue.h"
#include "libop/stream/order.h"

struct batch {
	struct queue_link link;
	order records;
	uint64_t complete_ns; // every record up to this time is here or in an earlier batch
	uint64_t dropped;
	size_t bytes, side_bytes; // of all its records, and of those that are no samples
};

/*
 * On a crowded CPU a woken thread may wait longer than a small ring lasts. Two readers on
 * different CPUs rarely both do, and whichever runs first empties every ring.
 */
struct drain_reader {
	struct drain *drain;
	pthread_t thread;
	int epoll;
	bool running;
};

struct drain {
	struct counters *counters;
	pthread_mutex_t lock; // held while the rings are read or the counters change
	struct drain_reader readers[2];
	int reader_count;
	int stop, ready; // `ready` is readable when there is a batch
	struct queue batches;
	atomic_size_t backlog, side_backlog; // bytes, as in a batch
	uint16_t flood[1024]; // by a hash of the process: its records since the side backlog grew
			      // large
	bool is_flooded;
	struct batch *batch; // being filled
	struct record_block *block;
	struct block_pool pool;
	uint8_t joined[UINT16_MAX]; // for a record that wraps around a ring
	uint64_t handed_ns;
	bool saw_mapping;
};

// On failure the caller still stops it.
struct error *drain_start(struct drain *drain, struct counters *counters);
// The records that were taken from it must have been released.
void drain_stop(struct drain *drain);
// Empties the rings on the caller's thread. Use it rarely: the drain waits if that is preempted.
void drain_now(struct drain *drain);
// These call counters_add_cpu and counters_add_thread while no ring is being read.
struct error *drain_add_cpu(struct drain *drain, uint32_t cpu);
struct error *drain_add_thread(struct drain *drain, pid_t tid, uint32_t cpu);
// The next batch, or NULL. Its records pass to the caller, who then frees it with drain_release.
struct batch *drain_next(struct drain *drain);
void drain_release(struct drain *drain, struct batch *batch);
