// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's reuse distances as histograms. The distance of a use is the number of other
 * instructions, lines or pages that were touched since the last use of the same one. Bin k counts
 * the distances from 2^(k-1) to below 2^k. A fully associative LRU cache of 2^k units hits exactly
 * the uses in bins 0 to k, so one histogram gives the miss ratio at every such size.
 *
 * Distances are measured within a shard, which is a thread, or a core if the trace is by core.
 * There are histograms for each shard, and their sums.
 */
#pragma once

#include "libop/report/pairs.h"

struct histogram {
	uint64_t bins[REUSE_BINS], reuses;
	uint64_t first_uses;	 // by the shard; they have no distance, and miss in any cache
	uint64_t new_to_process; // those of them that no other shard of the process came before
};

struct shard_row {
	uint32_t pid, tid, cpu; // a shard is a thread, or else a core
	uint32_t task;
	struct histogram of[REUSE_KINDS];
};

struct histograms {
	const struct query *query;
	struct intern shards;	 // row 0 has the sums
	struct map distances[2]; // of the unified stack, exactly: all, and those of data
	struct pairs misses;	 // a pair's kind is its cache
	uint64_t miss_counts[CACHES];
	byte_vec kind_of; // by shape: 1 more than a reuse_kind, or than REUSE_KINDS plus a cache
};

void histograms_sum(struct histograms *histograms, const struct view *view,
		    const struct query *query);
void histograms_deinit(struct histograms *histograms);

static inline const struct shard_row *histograms_shard(const struct histograms *histograms,
						       uint32_t id)
{
	return intern_row(&histograms->shards, id);
}

// False if only some of a process's threads are summed, whose footprints overlap.
bool histograms_footprint(const struct histograms *histograms, uint32_t shard, enum reuse_kind kind,
			  uint64_t *ret);
// The share of uses, first ones too, that miss an LRU cache of 2^bin units.
double histogram_miss_percent(const struct histogram *histogram, unsigned bin);
// 0 if the session has none.
uint64_t histograms_capacity(const struct histograms *histograms, enum cache cache);
