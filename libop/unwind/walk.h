// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The unwinder: registers and stack bytes in, frames out. Every frame that it yields is backed by
 * CFI, or by a frame pointer that the code confirms. Where it cannot go on, it says why.
 */
#pragma once

#include "libop/unwind/expression.h"
#include "libop/unwind/space.h"

enum walk_end {
	WALK_ROOT,
	WALK_SHORT_COPY,
	WALK_LARGE_FRAME,
	WALK_ABSENT_PAGE,
	WALK_OTHER_STACK,
	WALK_SWITCHED,
	WALK_NO_RULE,
	WALK_UNMAPPED,
	WALK_BAD_FRAME,
	WALK_NO_COPY,
	WALK_CHAIN_ENDS,
	WALK_MALFORMED,
	WALK_OVER_LIMIT,
	WALK_SKIDDED,
	WALK_BACKLOG,
	WALK_ENDS,
};

// Why a stack is incomplete, as a phrase for reports.
const char *walk_end_cause(enum walk_end end);

// The most that can be asked of the kernel. It copies a little less, to fit the other fields in.
enum { STACK_COPY_LIMIT = 65528 };

// What the kernel found by frame pointers: an instruction's address, then return addresses.
struct chain {
	const uint8_t *addresses;
	size_t length;
};

static inline uint64_t chain_at(struct chain chain, size_t index)
{
	return load_uint(chain.addresses + 8 * index, 8);
}

struct walk_input {
	const struct arch *arch;
	struct registers registers;
	struct stack_copy stack;
	bool stack_goes_on; // the copy is as long as was asked for
	bool at_return;	    // the first address is a return address
	struct chain chain;
};

// The address of a frame without a module that stands for callers that may have been passed over.
#define WALK_GAP UINT64_MAX

struct walk_frame {
	struct module *module; // NULL if nothing is mapped there
	uint64_t address;      // the image's own; for a caller, within its call instruction
	uint64_t pc, bias, sp; // at run time; 0 unless it was unwound from the copy
};

struct walk {
	VEC(struct walk_frame) frames; // innermost first
	uint64_t reach;		       // where the outermost ends, if CFI puts that past the copy
	bool guessed;		       // some caller rests on a frame pointer, and not on CFI
};

// Appends the frames, of which there is at least one.
enum walk_end walk_stack(const address_space *space, const struct walk_input *input,
			 struct walk *walk);
// The same for a sample that has only the kernel's chain.
enum walk_end walk_chain(const address_space *space, struct chain chain, struct walk *walk);
// The frame at a run-time address.
struct walk_frame walk_frame_at(const address_space *space, uint64_t address);
