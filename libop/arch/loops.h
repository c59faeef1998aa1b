// SPDX-License-Identifier: GPL-2.0-or-later
/* The nest of loops in one function. */
#pragma once

#include "libop/arch/listing.h"
#include "libop/base/vec.h"

// Instructions go by their positions in the listing.
struct loop {
	uint32_t parent; // 0 for an outermost loop
	uint32_t header; // the first instruction of each round
	uint32_t branch; // the one that decides on another round, whose line is the loop's
};

struct loops {
	VEC(struct loop) all; // from 1
	id_vec innermost;     // by instruction; 0 outside all loops
};

void loops_find(struct loops *loops, const struct listing *listing);
void loops_deinit(struct loops *loops);
