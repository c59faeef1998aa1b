// SPDX-License-Identifier: GPL-2.0-or-later
/* The metrics of wasted accesses, which exact and sampled runs share. */
#pragma once

#include "libop/attribute/sink.h"
#include "libop/trace/verdict.h"

// What became of some bytes. In an exact run, those up to OUTCOME_APPROXIMATE count as loaded too.
enum outcome {
	OUTCOME_LOADED,
	OUTCOME_REDUNDANT,
	OUTCOME_APPROXIMATE,
	OUTCOME_SPATIAL,
	OUTCOME_STORED,
	OUTCOME_SILENT,
	OUTCOME_NEARLY_SILENT,
	OUTCOME_DEAD,
	OUTCOMES,
};

struct waste_options {
	unsigned kinds; // enum waste_kind
	double tolerance;
	uint64_t burst_on, burst_off; // instructions; 0 without bursts
};

// Bursts go by the instructions of each thread, and begin and end between steps.
static inline bool waste_is_in_burst(const struct waste_options *options,
				     const struct oplens_stream *stream)
{
	return !options->burst_on ||
	       (uint64_t)oplens_query(stream, OPLENS_INPUT_INSTRUCTION_ORDINAL) %
			       (options->burst_on + options->burst_off) <
		       options->burst_on;
}

// The second of each is for frame slots. Those of kinds that were not asked for are 0.
struct waste_shapes {
	uint32_t of[OUTCOMES][2];
	uint32_t verdicts[WASTE_KINDS]; // of a sampled run: each watch that ended, wasted or not
};

#define FACT_WASTE_METHOD "waste-method"

// The options that repeat a run, as that fact has them.
char *waste_method(const struct waste_options *options, bool sampled);
void waste_declare(struct sink *sink, const struct waste_options *options, bool sampled,
		   struct waste_shapes *ret);
