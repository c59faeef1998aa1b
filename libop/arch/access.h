// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Which access to memory a timer sample was waiting for. The interrupt comes once the instruction
 * that stalled has run, so the sample lies just after it, with the registers as it left them.
 * A plan is worked out once for an address, and applied to each sample there.
 */
#pragma once

#include "libibs/memory_access.h"
#include "libop/arch/listing.h"

enum { MOST_TERMS = 4, MOST_WAYS = 4 };

// A multiple of a register as it is at the sample, or of the stack word at that plus `offset`.
struct term {
	int64_t factor;
	int32_t offset;
	uint8_t number; // DWARF's
	bool in_memory;
};

enum certainty {
	ADDRESS_LOST, // the instruction overwrote what it came from
	ADDRESS_EXACT,
	ADDRESS_IN_ARRAY,  // only the index is lost: this is the array's start
	ADDRESS_NEXT_NODE, // a loop follows pointers: this is the node that it goes to next
};

// One way in which control can have come to the sample.
struct way {
	uint8_t condition; // of a branch on the way, and whether it was taken
	bool taken, by_branch;
	union memory_traits traits; // 0 if no access comes just before
	enum certainty certainty;
	uint64_t instruction; // its address in the image
	int64_t constant;
	int biases; // how often the image's bias is to be added
	size_t term_count;
	struct term terms[MOST_TERMS];
};

struct access_plan {
	size_t count;
	struct way ways[];
};

// One allocation. It has no ways if the sample can follow no access.
struct access_plan *access_plan_create(const struct listing *listing, uint64_t address);
/*
 * The way that a sample with these flags came by, or NULL if it follows no access. *sure is false
 * if it may as well have come by another.
 */
const struct way *access_plan_choose(const struct access_plan *plan, uint64_t flags, bool *sure);
