// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * operf's side of the agent (see daemon/agent/protocol.h). It owns the shared memory, merges the
 * threads' rings by time, and is the recorder's heap source. The program can write anywhere in that
 * memory, so each size is read once and checked.
 */
#pragma once

#include <pthread.h>

#include "daemon/agent/host/watchpoints.h"
#include "libop/attribute/recorder.h"

// A ring that has records waiting.
struct waiting_ring {
	uint64_t time_ns; // of its next record
	uint64_t tail, head;
	uint32_t slot, size; // the size is read once, since the program could change it
};

struct feed {
	int fd;
	char *agent;	   // the path of the library
	int agent_folder;  // open only if the loader cannot take that path
	int holder_socket; // see holder.h
	unsigned filters;  // of seccomp, that operf was started under
	int ready;	   // borrowed
	uint32_t slot_count;
	struct agent_header *header;
	uint8_t *slots[AGENT_SLOTS]; // mapped on demand
	string_vec environment;	     // "NAME=value" for the command
	pthread_t listener;
	bool listening;
	atomic_bool ending, called;
	bool spoilt;			  // a program wrote over its ring
	VEC(struct waiting_ring) waiting; // a binary heap by time
	struct map rules_slots;		  // by process id: the slot, plus 1
	bool is_sparse;
	struct watchpoints *watchpoints; // NULL unless it watches
	struct recorder *recorder;	 // borrowed
	struct heap_change changes[256]; // gathered, and not yet delivered
	size_t change_count;
};

// Finds the agent and makes the memory. It starts no thread, so a fork may follow.
struct error *feed_create(bool watches, bool whole_heap, struct feed **ret);
void feed_destroy(struct feed *feed);
/*
 * Makes `environment` anew, for a process that has the feed's descriptors under the same numbers
 * and whose /proc/PID/fd the command may open. After feed_create that is this process.
 */
void feed_set_holder(struct feed *feed, pid_t holder);
// Signals an eventfd, which must outlast the feed, whenever an agent calls.
struct error *feed_listen(struct feed *feed, int ready);
// Whether an agent has called since the last time.
bool feed_was_called(struct feed *feed);
// Becomes the heap source of a recorder, whose events have been declared.
void feed_attach(struct feed *feed, struct recorder *recorder, bool watches);
// Frees the slots of a process whose program ended at that time, and returns how it was recorded.
enum coverage feed_retire(void *feed, uint32_t pid, uint64_t time_ns);

// Whether this machine and user can have any.
struct error *feed_check_watchpoints(void);
// Has the agent sample for wasted accesses. Call it after feed_attach, before the command runs.
void feed_start_watching(struct feed *feed, const struct waste_options *options,
			 uint32_t frequency_hz, bool has_pmu);
// At the end: a note about what was left out and has no name, such as threads; or NULL.
char *feed_watching_trouble(struct feed *feed);

// Between the feed's own files.

uint8_t *feed_slot(struct feed *feed, uint32_t slot);
uint32_t feed_slots_in_use(const struct feed *feed);
void feed_deliver_changes(struct feed *feed);
// The same, where the last change is that of a record of that size, which has a stack.
void feed_deliver_with_stack(struct feed *feed, const struct agent_record *record, size_t size);
void feed_observe(struct feed *feed, uint32_t slot, const struct agent_record *record, size_t size);
