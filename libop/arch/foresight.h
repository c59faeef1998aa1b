// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The accesses that a thread is about to make, found by working through its next instructions
 * without running them; and the access that it has just made. Nothing here allocates, so a signal
 * handler may call it.
 */
#pragma once

#include "libop/arch/traits.h"

enum { FORESIGHT_INSTRUCTIONS = 64, FORESIGHT_ACCESSES = 2 * FORESIGHT_INSTRUCTIONS };

struct thread_view {
	uint64_t registers[16]; // in the order of their encodings
	uint64_t pc, flags, fs_base;
	// Returns how many bytes from the address on can be read at *bytes, until the next call.
	size_t (*read)(void *context, uint64_t address, const uint8_t **bytes);
	void *context;
};

struct foreseen {
	uint64_t address; // of the data; 0 if that cannot be known
	uint64_t pc, next_pc;
	uint16_t size;
	uint8_t float_size;
	bool loads, stores;
	bool is_implied, is_frame_slot; // as in libop/arch/traits.h
};

struct foresight {
	size_t count;
	unsigned instructions, cost; // the latter in the time of a simple one
	struct foreseen accesses[FORESIGHT_ACCESSES];
};

// It stops where control flow depends on what it cannot work out, and after whole rounds of a loop.
void arch_foresee(const struct thread_view *thread, struct foresight *ret);
// The access to that byte by the instruction that has just run. False if there was none, or a jump.
bool arch_hindsight(const struct thread_view *thread, uint64_t address, struct foreseen *ret);
