// SPDX-License-Identifier: GPL-2.0-or-later
/* The common integer instructions, worked out on a copy of the registers. Others give unknowns. */
#pragma once

#include "libop/arch/foresight.h"
#include "libop/arch/x86_decode.h"

struct maybe {
	uint64_t value;
	bool known;
};

struct emulator {
	const struct thread_view *thread;
	uint64_t registers[16], pc, flags;
	uint32_t known_registers, known_flags; // a bit for each
	size_t store_count;
	struct held_store {
		uint64_t address, size;
		struct maybe value;
	} stores[FORESIGHT_INSTRUCTIONS];
};

void emulator_init(struct emulator *emulator, const struct thread_view *thread);
// Of a memory operand of the instruction that ends at `next_pc`, before that runs.
struct maybe emulator_address(const struct emulator *emulator, const struct instruction *decoded,
			      const ZydisDecodedOperand *operand, uint64_t next_pc);
// False if it cannot tell where control goes. At most FORESIGHT_INSTRUCTIONS steps are allowed.
bool emulator_step(struct emulator *emulator, const struct instruction *decoded);
// The number of the general register that holds one, or -1.
int general_register(ZydisRegister name);
