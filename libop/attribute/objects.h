// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Which data object an address was in, at the moment of a sample: a heap block, a variable, a stack
 * or a mapped file. In a recording of the whole system, a process that maps many files is charged
 * to its user's account. If that is exhausted its mappings are forgotten, and a note says so.
 */
#pragma once

#include "libop/attribute/allocations.h"
#include "libop/attribute/gaps.h"
#include "libop/attribute/heap.h"
#include "libop/attribute/heap_source.h"
#include "libop/attribute/tasks.h"

// The data of one process.
struct memory_map {
	uint32_t pid;
	uint32_t threads; // that are alive, as far as their forks were seen
	bool sampled, ran_exec;
	enum coverage
		inherited; // why the agent had stepped aside in its parent or its last program
	// What was last unmapped, in case it has moved: a region, or the bias of another mapping.
	bool unmapped_region;
	uint64_t unmapped_other;
	struct heap *heap;
	struct process_sites sites;
	// In these two a mapping has no module, and its bias says what it is.
	address_space regions;	 // that the program mapped itself: their sites
	address_space others;	 // files and stacks
	uint64_t path_bytes;	 // of all the files that it has mapped
	struct account *account; // that is charged for `charged_bytes`
	uint64_t charged_bytes;
};

struct objects {
	struct tasks *tasks;
	struct sink *sink;
	struct allocations allocations;
	struct map processes; // by id, to struct memory_map
	struct memory_map *recent;
	struct strtab paths;
	uint64_t path_bytes, kept_path_bytes; // in that table: now, and after it was last pruned
	uint64_t written_ns;		      // when the sites last were
	struct heap_source source;	      // zeroed if there is none
	VEC(struct heap_block) freed;	      // by writer: the last block that it freed
	struct gaps gaps;
};

struct objects *objects_create(struct tasks *tasks, struct context_builder *contexts);
void objects_destroy(struct objects *objects);
// Takes a FORK, EXIT, COMM, MMAP or MMAP2 record, before the tasks do.
void objects_take(struct objects *objects, const struct record *record);
// Reads the data mappings of a live process.
void objects_read_process(struct objects *objects, uint32_t pid);
// Adds entries for the allocations so far. At the `end`, all processes are taken to have ended.
void objects_write(struct objects *objects, uint64_t now_ns, bool end);

void objects_change_heap(struct objects *objects, const struct heap_change *changes, size_t count);

/*
 * The object at an address, for a sample with those frames; 0 if it is in none that is known. Call
 * it for samples without an address too: their frames show where the thread's stack is.
 */
uint32_t objects_find(struct objects *objects, const struct thread *thread, const struct walk *walk,
		      uint64_t address);
