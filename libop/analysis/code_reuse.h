// SPDX-License-Identifier: GPL-2.0-or-later
/* The reuse of one shard's instructions, and of the lines and pages that hold them. */
#pragma once

#include "libop/analysis/reuse.h"
#include "libop/analysis/unit_stack.h"

// Instructions that have always run together. Blocks that overlap share theirs.
struct atom {
	uint32_t size, rest; // if it has been split, the atom that follows
};

// Zeroed, it is empty. Only the stack of lines uses its front; that of instructions has atoms for
// items.
struct code_reuse {
	struct unit_stack stacks[REUSE_DATA];
	VEC(struct atom) atoms;
	struct map instructions;  // an address, to its first atom << 32 | its place in that
	VEC(struct plan *) plans; // by block
	uint64_t fetches[REUSE_DATA];
	uint64_t tops[REUSE_DATA]; // of the stacks of pages: the item that was used last, plus 1
	VEC(uint64_t) lines;	   // of one step
};

void code_reuse_deinit(struct code_reuse *code);
void code_reuse_take(struct code_reuse *code, struct oplens_stream *stream,
		     const struct reuse_totals *totals, const struct oplens_step *step);
// The counts so far of one of its stacks, those at distance 0 included.
void code_reuse_bins(const struct code_reuse *code, enum reuse_kind kind,
		     uint64_t ret[REUSE_BINS + 1]);
