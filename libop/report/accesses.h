// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's memory accesses, summed by level, by the code that made them, or by their data.
 *
 * Loads and stores each have sums of their own. Every other sum is of the accesses that count in
 * memory-accesses, and so leaves out stores that another event sampled (see access_events.h).
 * Latencies are those of loads, unless nothing but stores counts.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/report/access_events.h"
#include "libop/report/view.h"

enum { PERCENTILES = 3 };

extern const unsigned access_percentiles[PERCENTILES];

// What a share can be of.
enum measure {
	MEASURE_EVENT, // the first that the query shows
	MEASURE_LATENCY,
	MEASURE_LOADS,
	MEASURE_STORES,
	MEASURES
};

struct access_row {
	uint64_t key; // 1 more than a level, a function, a location, a node of the tree or a data
		      // object
	// Counts of samples, and their summed cycles.
	uint64_t samples, loads, stores, timed, latency, modified, locked;
	// Sums of periods, by which every share, mean and percentile goes.
	uint64_t weight, timed_weight, remote_weight;
	uint64_t levels[2][LEVELS]; // of other accesses, and of loads
	uint64_t tlb[TLB_RESULTS], store_tlb[TLB_RESULTS];
	uint64_t timed_store_weight, store_latency_weight;
	uint64_t measures[MEASURES]; // the last of the sums
	uint32_t percentiles[PERCENTILES];
};

struct accesses {
	const struct query *query;
	enum grouping grouping;
	struct access_roles roles;
	byte_vec event_slots; // by shape: the slot of MEASURE_EVENT plus 1, or 0
	bool times_stores;    // the latencies are those of stores
	enum measure ranking;
	struct tree contexts;
	struct intern table;
	id_vec row_of; // by what entries are grouped from: a level or a node of the profile
	struct access_row total;
	VEC(struct access_row *) rows; // heaviest first: by `ranking`, then by weight and by stores
	struct map latencies;	       // row << 32 | cycles, to weight
	struct map_slot waiting[16];   // to be added to that, once their slots are in the cache
	size_t next_waiting;
};

void accesses_sum(struct accesses *accesses, const struct query *query, enum grouping grouping);
void accesses_deinit(struct accesses *accesses);

// The data object that an entry is summed under, or 0.
uint32_t accesses_data_object(const struct accesses *accesses, const struct entry *entry);
// Adds the entry to sums by enum measure.
void accesses_measure(const struct accesses *accesses, const struct entry *entry,
		      uint64_t sums[MEASURES]);

static inline double accesses_percent(const struct accesses *accesses,
				      const uint64_t sums[MEASURES], enum measure measure)
{
	return percent_of(sums[measure], accesses->total.measures[measure]);
}

// The share to hold against a threshold. With IBS or PEBS, it is the largest of any measure.
double accesses_largest_percent(const struct accesses *accesses, const uint64_t sums[MEASURES]);

// Parts of the memory view that the data view shows too.
double access_mean_latency(const struct access_row *row);
void access_write_levels(const struct view *view, const struct access_row *row);
void access_write_fields(struct table *table, const struct accesses *accesses,
			 const struct access_row *row);
