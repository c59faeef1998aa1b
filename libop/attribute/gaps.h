// SPDX-License-Identifier: GPL-2.0-or-later
/* The processes that the agent did not record whole, counted by cause: one note for each cause. */
#pragma once

#include "libop/attribute/coverage.h"
#include "libop/attribute/sink.h"

// A zeroed one is empty.
struct gaps {
	struct gap {
		uint64_t processes;
		string_vec names; // the first few
	} by_cause[COVERAGES];
};

void gaps_deinit(struct gaps *gaps);
void gaps_add(struct gaps *gaps, enum coverage cause, const char *name);
// Adds the notes, and empties the counts. With `watches`, wasted accesses were to be recorded too.
void gaps_write(struct gaps *gaps, struct sink *sink, bool watches);
