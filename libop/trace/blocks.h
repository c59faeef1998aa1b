// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A block is a straight run of instructions, as a stream's source defines it once and then refers
 * to by number. Whatever is the same at each run is worked out at the definition: its costs, its
 * function, and how control leaves it.
 */
#pragma once

#include "libop/trace/code.h"

// What the end of a block does to the call stack.
enum block_flow {
	BLOCK_PLAIN,
	BLOCK_JUMPS,
	BLOCK_CALLS,
	BLOCK_RETURNS,
	BLOCK_JUMPS_ANYWHERE,
	BLOCK_ARRIVES, // a signal came between a call and its target
	BLOCK_REPEATS, // it is a round of a REP instruction
	BLOCK_TESTS,   // it is the test before a further round
};

// The first blocks hold no code, and stand for roots of contexts and for states of a thread.
enum {
	BLOCK_ROOT,
	BLOCK_THREAD,
	BLOCK_SHORT_ROOT,
	BLOCK_OTHER_STACK,
	BLOCK_BEGUN_INSIDE,
	BLOCK_ARRIVAL,
	BLOCK_REPEAT_TEST,
	FIRST_CODE_BLOCK
};

enum { BLOCK_RECORDS = COST_CALLS, RUNS_IN_STEP = 256 };

#define THREAD_LABEL "[thread]"

struct block {
	struct oplens_block public;
	uint32_t size; // of a run's data
	uint8_t flow;
	bool is_entry, calls_itself;
	bool is_large;	       // a step of its like could overflow a 16-bit sum of its costs
	uint16_t costs[COSTS]; // with BLOCK_RECORDS in place of calls
	uint64_t function, address, end; // at run time
	uint64_t target;		 // of a direct call
	const struct block *later_round; // of a REP instruction
	struct module *module;
	uint64_t bias;
	const char *label; // of a root: a marker's text, or else the cause of a cut
};

struct blocks {
	struct block_store *store; // shared with the streams of forked processes
	VEC(const struct block *) all, by_wire_number;
	struct map by_hash;
};

void blocks_init(struct blocks *blocks);
void blocks_inherit(struct blocks *to, const struct blocks *from);
void blocks_deinit(struct blocks *blocks);

/*
 * A new block with these instructions and accesses, whose runs have `size` bytes. The encodings
 * must be in one piece, or all NULL.
 */
const struct block *blocks_add(struct blocks *blocks, struct code_map *code,
			       const struct oplens_block *form, uint32_t size);
// Takes the tracer's next definition. False if it is malformed.
bool blocks_define(struct blocks *blocks, struct code_map *code, const uint64_t *arguments,
		   struct cursor tail);
// The part of a block ahead of an address, or NULL.
const struct block *blocks_prefix(struct blocks *blocks, struct code_map *code,
				  const struct block *block, uint64_t end);
// One that stands for the instruction at an address, which is interrupted and never runs.
const struct block *blocks_interrupted(struct blocks *blocks, struct code_map *code,
				       uint64_t address);
