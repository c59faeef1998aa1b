// SPDX-License-Identifier: GPL-2.0-or-later
/* The loop that carries a redundancy: the outermost that went round between two loads. */
#pragma once

#include "libop/trace/stream.h"

// Time is the count of a stream's runs, from 1.
struct scopes {
	struct oplens_stream *stream;
	uint64_t step_time;	 // that of the run before the present step
	size_t stamped;		 // runs of the present step that are in `last_run`
	VEC(uint64_t) last_run;	 // by block
	struct map by_address;	 // to the block that starts there
	struct map functions;	 // by address, to struct function_loops
	VEC(uint8_t) is_settled; // by context
	struct map watches;	 // a context, to an address and the time at which it loaded there
};

void scopes_deinit(struct scopes *scopes);
// Call these around each step of runs.
void scopes_begin_step(struct scopes *scopes);
void scopes_end_step(struct scopes *scopes);
// In a run of the step, a context has loaded from an address what it did at an earlier time, which
// is 0 if it is not known.
void scopes_find(struct scopes *scopes, oplens_context load, uint64_t loaded, uint32_t run,
		 uint64_t earlier);
