// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Pairs of contexts. A redundant load or a cache miss has two causes: the access itself, and an
 * earlier one that had loaded the same value or used the evicted line. An entry holds both
 * contexts. This sums entries by the two, as finely as the view's grouping tells contexts apart.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/report/view.h"

// One end of a pair, as finely as the view's grouping tells them apart.
struct pair_end {
	uint32_t context; // in the tree; 0 if there is none
	uint32_t place;	  // a line's location, or a node of the profile
};

struct pair {
	struct pair_key {
		struct pair_end earlier, later;
		uint32_t kind, unused;
	} key;
	struct amount amount;
	uint32_t earlier_frame, later_frame, scope; // of its heaviest entry
	uint32_t data_object;			    // the data object that has most of it
	uint64_t heaviest, scope_weight, data_object_weight;
};

struct pairs {
	const struct view *view;
	const struct query *query;
	struct tree contexts;
	struct intern table;
	VEC(struct pair_end) ends; // by node
	struct map data_objects;   // a pair and a data object, to their weight
	VEC(struct ranked_pair {
		uint64_t sort_key; // the complement of its weight, so that the heaviest sorts first
		const struct pair *pair;
	}) ranked;
};

void pairs_init(struct pairs *pairs, const struct view *view, const struct query *query);
void pairs_deinit(struct pairs *pairs);
struct pair_end pairs_end(struct pairs *pairs, uint32_t node);
void pairs_add(struct pairs *pairs, uint32_t kind, const struct entry *entry);
// Fills in `ranked`, heaviest first.
void pairs_rank(struct pairs *pairs);

// "file:line" of a frame, or else its function and address.
char *frame_place(const struct query *query, uint32_t frame);
// Two lines of text, each beginning with its title.
void pairs_write_ends(const struct pairs *pairs, const struct pair *pair, const char *earlier,
		      const char *later, const char *without_earlier);
// The context under that name, and fields that begin with it for the file, line and address.
void pairs_table_end(const struct pairs *pairs, struct table *table, const char *name,
		     struct pair_end end, uint32_t frame);
