// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The difference between two profiles. They may be of different builds, so functions are matched
 * by name. Each row has two changes: of its share of the whole, and of its amount. Where an event
 * is sampled, a test says whether chance could explain each. A measured event has no such noise.
 */
#pragma once
#include "libop/report/table.h"
#include "libop/report/tree.h"

enum side { BEFORE, AFTER, SIDES };

struct change {
	double before, after; // shares of their profiles, in percent
	bool is_noise;	      // two samplings of one run would often differ by as much
	double growth;	      // of the amount itself, in percent of the larger whole
	bool is_growth_noise;
};

// What the parts of a comparison are parts of: one event, on each side.
struct wholes {
	struct amount total[SIDES];
	double dispersion[SIDES]; // see series_dispersion
};

// For the event at that position among those that both queries show.
struct wholes wholes_of(const struct query *before, const struct query *after, size_t position);
struct change change_between(const struct amount part[SIDES], const struct wholes *wholes);
// "0.42x", "new" or "gone".
void describe_ratio(char text[16], const struct amount part[SIDES]);

// The samples, weight and percent of each side, and what is within noise, as fields with a prefix.
void difference_table(struct table *table, const char *prefix, const struct amount part[SIDES],
		      const struct wholes *wholes);

struct difference_node {
	uint32_t parent; // 0 for a root
	uint32_t name;
	uint32_t depth, first_child;
	uint32_t source[SIDES]; // a node of each tree that it stands for, or 0
	struct amount total[SIDES], self[SIDES];
};

struct difference {
	struct strtab names;
	struct intern nodes;  // node 0 is the parent of the roots, and has the totals
	id_vec order;	      // depth first, heaviest first
	struct wholes wholes; // of the first event that each side shows
	bool exact;	      // neither side is sampled
	bool inverted;
};

// Both trees are top-down, or both inverted. If each has one process, those are matched.
void difference_build(struct difference *difference, const struct tree *before,
		      const struct tree *after);
void difference_deinit(struct difference *difference);

static inline struct difference_node *difference_node(const struct difference *difference,
						      uint32_t id)
{
	return intern_row(&difference->nodes, id);
}

static inline const char *difference_label(const struct difference *difference, uint32_t id)
{
	return strtab_get(&difference->names, difference_node(difference, id)->name);
}

// For a node's `total` or `self`.
static inline struct change difference_change(const struct difference *difference,
					      const struct amount part[SIDES])
{
	return change_between(part, &difference->wholes);
}
