// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A load is redundant if its bytes have the values that they had when they were last loaded. To
 * tell, the analysis keeps for each loaded byte its last value and the context that loaded it, and
 * counts redundant bytes by that pair of contexts. The threads of a stream share this memory.
 */
#pragma once

#include "libop/attribute/waste.h"
#include "libop/trace/tally.h"
#include "libop/trace/verdict.h"

struct redundancy;

// Borrows all three.
struct redundancy *redundancy_create(struct oplens_stream *stream,
				     const struct waste_options *options,
				     const struct waste_shapes *shapes);
void redundancy_destroy(struct redundancy *redundancy);
void redundancy_take(struct redundancy *redundancy, const struct oplens_step *step);
// Appends what it has counted and not yet added to the stream's tally.
void redundancy_list_unsettled(const struct redundancy *state, tally_items *items);
