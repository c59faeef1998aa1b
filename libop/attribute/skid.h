// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * IBS and PEBS save the sampled instruction's address at once, but the stack is copied at the
 * interrupt, some instructions later. The program may have made calls and returns since. This
 * finds the callers that the sampled instruction had, and marks where that cannot be known.
 */
#pragma once

#include "libop/image/kallsyms.h"
#include "libop/stream/record.h"
#include "libop/unwind/walk.h"

// The address of a frame without a module. The frames outside it are those of the interrupt.
#define WALK_SKID (WALK_GAP - 1)

struct skid {
	const struct record *record;
	const address_space *user;
	struct kallsyms *kallsyms;
	struct walk_frame sampled;
	bool in_kernel; // of the sampled instruction
};

/*
 * Appends the user frames. `input` has the sample's registers. Sets `placed` if the walk
 * needs no skid_place.
 */
enum walk_end skid_unwind(const struct skid *skid, const struct walk_input *input,
			  struct walk *walk, bool *placed);
// Makes a walk from the interrupt begin with the sampled function, or else with WALK_SKID.
void skid_place(const struct skid *skid, struct walk *walk);
