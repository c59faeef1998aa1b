// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The memory access behind a timer sample, on a machine whose hardware reports none. A timer's
 * interrupt comes just after the instruction that stalled, so the code before the sampled address
 * is decoded, and the access's address is worked out from the sample's registers and stack copy.
 */
#pragma once

#include "libop/arch/access.h"
#include "libop/stream/record.h"
#include "libop/unwind/space.h"

struct timer_access {
	struct memory_access access;
	uint64_t ip;	   // of the instruction that made it
	uint64_t evidence; // an address in the same object, or 0
};

// False if the sample follows no access.
bool timer_access_of(const address_space *space, const struct record *record,
		     struct timer_access *ret);
