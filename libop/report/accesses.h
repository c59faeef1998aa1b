// SPDX-License-Identifier: GPL-2.0-or-later
/* A query's memory accesses, summed by level or by the code that made them. */
#pragma once

#include "libop/base/map.h"
#include "libop/report/view.h"

enum { PERCENTILES = 3 };

extern const unsigned access_percentiles[PERCENTILES];

struct access_row {
	uint64_t key; // 1 more than a level, a function, a location or a node of the tree
	uint64_t samples, weight, loads, stores;
	uint64_t latency, timed; // summed cycles, and the samples that have any
	uint64_t remote, modified, locked;
	uint64_t levels[LEVELS], tlb[TLB_RESULTS];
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
	struct map latencies;	       // row << 32 | cycles, to samples
	struct map_slot waiting[16];   // to be added to that, once their slots are in the cache
	size_t next_waiting;
};

void accesses_sum(struct accesses *accesses, const struct query *query, enum grouping grouping);
void accesses_deinit(struct accesses *accesses);
