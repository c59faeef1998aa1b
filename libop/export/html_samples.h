// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's entries, summed as finely as the page can select them. A row holds the entries of one
 * shape, thread, slice of time and place, where a place is a node of the call tree with a source
 * line of its function. When the reader picks a metric, some threads or a range of time, the page
 * adds up the rows that match; that is the only summing that it does.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/report/tree.h"

// What the entries of one shape count in.
struct sample_kind {
	VEC(struct sample_use { uint32_t series, slot; }) uses; // positions among those shown
	uint32_t perspectives;					// a bit for each
	uint32_t slots;						// a bit for each
	bool is_timed;			 // its entries' times are when they happened
	bool is_wait;			 // each lasted for its weight, and ended at its time
	double scales[1 + ENTRY_VALUES]; // from a weight to the greatest share that it is
};

struct sample_place {
	uint32_t node;	   // of the tree
	uint32_t location; // of the profile
	double share;	   // in percent; at least its share of any series
};

struct sample_thread {
	uint32_t pid, tid, rank, host;
	uint32_t task; // the latest, for its names
};

struct sample_row {
	struct sample_key {
		uint32_t shape, thread, slice, place;
	} key;
	struct amount amounts[]; // by slot
};

struct samples {
	const struct query *query; // shows every series that the page offers
	struct tree tree;	   // without amounts
	struct sample_kind *kinds; // by shape
	struct intern places, threads, rows;
	uint64_t start_us, slice_us;
	uint32_t slices; // 1 if the session does not tell times apart

	struct selection selection;
	struct query own_query;
	uint32_t slot_count, visited; // `visited`: the perspectives whose entries are in the rows
	id_vec thread_of;	      // by task
	struct placed {
		uint32_t root, place;
	} * placed; // by node of the profile
	struct map roots;
	id_vec outermost; // see tree_outermost; made on demand
};

// On failure the caller still calls samples_deinit.
struct error *samples_gather(struct samples *samples, const struct query *query);
void samples_deinit(struct samples *samples);
// By function, its inclusive weight in one of the series that are shown. The caller frees it.
int64_t *samples_function_totals(struct samples *samples, uint32_t series);
