// SPDX-License-Identifier: GPL-2.0-or-later
/* The instructions of one 64-bit function, and how control passes between them. */
#pragma once

#include "libop/arch/arch.h"

enum flow {
	FLOW_ON,
	FLOW_CALL,
	FLOW_BRANCH, // conditional
	FLOW_JUMP,
	FLOW_AWAY, // a return, or a jump through a register
};

struct listed {
	uint32_t offset;
	int32_t target; // of a branch or jump, as an offset
	uint8_t flow;
	uint8_t condition; // of a branch: the low four bits of its opcode, or CONDITION_UNKNOWN
	bool is_target;
};

enum { CONDITION_UNKNOWN = 16 };

struct listing {
	uint64_t start;
	uint32_t size, count;
	const uint8_t *code;
	struct listed at[];
};

// One allocation, which holds a copy of the code.
struct listing *listing_create(uint64_t start, const uint8_t *code, size_t size);
// The position of the instruction at an offset, or `count`.
size_t listing_find(const struct listing *listing, uint64_t offset);
// Whether a branch on that condition can have been taken, or not taken, with these flags.
static inline bool condition_allows(uint8_t condition, uint64_t flags, bool taken)
{
	bool carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1,
	     sign = flags >> 7 & 1, overflow = flags >> 11 & 1;
	const bool holds[] = {overflow,
			      carry,
			      zero,
			      carry || zero,
			      sign,
			      parity,
			      sign != overflow,
			      zero || sign != overflow};
	return condition == CONDITION_UNKNOWN || (holds[condition / 2] != (condition & 1)) == taken;
}
