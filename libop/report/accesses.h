// SPDX-License-Identifier: GPL-2.0-or-later
/* A query's memory accesses, summed by level, by the code that made them, or by their data. */
#pragma once

#include "libop/base/map.h"
#include "libop/report/view.h"

enum { PERCENTILES = 3 };

extern const unsigned access_percentiles[PERCENTILES];

struct access_row {
	uint64_t key; // 1 more than a level, a function, a location, a node of the tree or a thing
	// Counts of samples, and their summed cycles.
	uint64_t samples, loads, stores, timed, latency, modified, locked;
	// Sums of periods, by which every share, mean and percentile goes.
	uint64_t weight, load_weight, store_weight, timed_weight, remote_weight;
	uint64_t levels[2][LEVELS]; // of other accesses, and of loads
	uint64_t tlb[TLB_RESULTS];
	uint64_t latency_weight; // of periods times cycles; the last of the sums
	uint32_t percentiles[PERCENTILES];
};

struct accesses {
	const struct query *query;
	enum grouping grouping;
	struct tree contexts;
	struct intern table;
	id_vec row_of; // by what entries are grouped from: a level or a node of the profile
	struct access_row total;
	VEC(struct access_row *) rows; // heaviest first: by latency, and then by weight
	struct map latencies;	       // row << 32 | cycles, to weight
	struct map_slot waiting[16];   // to be added to that, once their slots are in the cache
	size_t next_waiting;
};

void accesses_sum(struct accesses *accesses, const struct query *query, enum grouping grouping);
void accesses_deinit(struct accesses *accesses);

// Parts of the memory view that the data view shows too.
double access_mean_latency(const struct access_row *row);
void access_write_levels(const struct view *view, const struct access_row *row);
void access_write_fields(struct table *table, const struct accesses *accesses,
			 const struct access_row *row);
