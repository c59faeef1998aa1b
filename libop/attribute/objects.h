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
	struct ledger ledger;
	// In these two a mapping has no module, and its bias says what it is.
	address_space regions;	 // that the program mapped itself: their sites
	address_space others;	 // files and stacks
	uint64_t path_bytes;	 // of all the files that it has mapped
	struct account *account; // that is charged for `charged_bytes`
	uint64_t charged_bytes;
};

// Says how well a process had been recorded by that time.
typedef enum coverage (*coverage_fn)(void *context, uint32_t pid, uint64_t time_ns);

struct objects {
	struct tasks *tasks;
	struct sink *sink;
	struct allocations allocations;
	struct map processes; // by id, to struct memory_map
	struct memory_map *recent;
	struct strtab paths;
	uint64_t path_bytes, kept_path_bytes; // in that table: now, and after it was last pruned
	uint64_t written_ns;		      // when the ledgers last were
	// NULL without an agent. The first is called at the end of each process's program.
	coverage_fn retire, coverage;
	void *retire_context;
	struct gaps gaps;
	bool is_sparse; // the agent announces only some blocks, so their sums would mislead
	bool watches;
};

struct objects *objects_create(struct tasks *tasks, struct context_builder *contexts);
void objects_destroy(struct objects *objects);
struct memory_map *objects_process(struct objects *objects, uint32_t pid);
// Takes a FORK, EXIT, COMM, MMAP or MMAP2 record, before the tasks do.
void objects_take(struct objects *objects, const struct record *record);
// Reads the data mappings of a live process.
void objects_read_process(struct objects *objects, uint32_t pid);
// Adds entries for the allocations so far. At the `end`, all processes are taken to have ended.
void objects_write(struct objects *objects, uint64_t now_ns, bool end);

void objects_allocate(struct objects *objects, struct memory_map *memory, struct heap_block block);
// Returns the block.
struct heap_block objects_free(struct objects *objects, struct memory_map *memory, uint64_t start);
void objects_restore(struct objects *objects, struct memory_map *memory, struct heap_block block);
// A block that was `moved` there may be a file's, which then keeps its name.
void objects_map(struct objects *objects, struct memory_map *memory, struct heap_block block,
		 bool moved);
void objects_unmap(struct objects *objects, struct memory_map *memory, uint64_t start,
		   uint64_t size);

/*
 * The object at an address, for a sample with those frames; 0 if it is in none that is known. Call
 * it for samples without an address too: their frames show where the thread's stack is.
 */
uint32_t objects_find(struct objects *objects, const struct thread *thread, const struct walk *walk,
		      uint64_t address);
