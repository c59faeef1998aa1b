// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An access is wasted if it loads what was loaded before, stores what was there already, or stores
 * what is never read. Exact and sampled runs count bytes in the same metrics. A sampled run learns
 * of them from observations: the first access of each watch, and then the one that decides it.
 */
#pragma once

#include "libop/attribute/sink.h"
#include "libop/stream/record.h"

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

struct objects;

// The watches of a sampled run. A zeroed one ignores all observations.
struct watches {
	struct waste_shapes shapes;
	struct map firsts; // by watch: the struct held_context of its first access
};

void watches_deinit(struct watches *watches);
// Adds the entries for a RECORD_OBSERVATION.
void watches_take(struct watches *watches, struct objects *objects, const struct record *record);
