// SPDX-License-Identifier: GPL-2.0-or-later
/* What the analyses of accesses need to know of a 64-bit instruction. */
#pragma once

#include "libop/arch/arch.h"

enum transfer {
	TRANSFER_NONE,
	TRANSFER_JUMP,
	TRANSFER_INDIRECT_JUMP,
	TRANSFER_BRANCH,
	TRANSFER_CALL,
	TRANSFER_INDIRECT_CALL,
	TRANSFER_RETURN,
};

// The memory that an instruction reads, or that it writes.
struct operand_traits {
	uint16_t size;	    // of the first such operand
	uint8_t count;	    // of such operands
	uint8_t float_size; // of an element, if the operand is compared as floating point
	bool is_frame_slot; // a push, a pop, or at a fixed distance from the stack or frame pointer
	bool by_lanes;	    // a gather, or a masked move
};

struct instruction_traits {
	uint8_t length; // 0 if it is not valid
	enum transfer transfer;
	int64_t distance; // from its end to the target of a direct transfer
	bool repeats;
	bool is_implied; // its accesses are those of a transfer, or save or restore all registers
	struct operand_traits loads, stores;
};

struct instruction_traits arch_traits(const uint8_t *code, size_t size);
struct instruction;
struct instruction_traits traits_of(const struct instruction *decoded);
// In AT&T's syntax, or NULL.
char *arch_disassemble(const struct arch *arch, const uint8_t *code, size_t size, uint64_t address);
// The extension that an instruction is from, such as "AVX512EVEX"; NULL if it is meant to trap.
const char *arch_extension(const uint8_t *code, size_t size);
