// SPDX-License-Identifier: GPL-2.0-or-later
/* Reuse distances and misses in one stream. Each shard, a thread or a core, has its own stacks. */
#pragma once

#include "libop/trace/stream.h"

struct reuse_options {
	uint32_t capacities[CACHES]; // in instructions; for the iTLB in pages
	bool unified;		     // also drmemtrace's one stack for code and data
};

extern const struct reuse_options reuse_defaults;

// What the streams of a trace share.
struct reuse_totals {
	struct reuse_options options;
	oplens_metric histograms[REUSE_KINDS], misses[CACHES];
	struct map processes; // to their footprints, under the trace's lock
};

void reuse_totals_init(struct reuse_totals *totals, struct oplens_trace *trace,
		       const struct reuse_options *options);
void reuse_totals_deinit(struct reuse_totals *totals);

struct reuse;

struct reuse *reuse_create(struct oplens_stream *stream, struct reuse_totals *totals);
// Adds the histograms to the stream.
void reuse_destroy(struct reuse *reuse);
void reuse_take(struct reuse *reuse, const struct oplens_step *step);
// Appends the histograms so far of the shards that have not ended.
void reuse_list_unsettled(struct reuse *reuse, task_figures *figures);
