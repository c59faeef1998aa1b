// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Draws any tree as indented text. Unless a threshold is given, it takes the lowest at which the
 * tree fits the screen, and may leave out runs of frames that only pass their cost on.
 */
#pragma once
#include "libop/report/view.h"

// No automatic threshold is lower.
#define OUTLINE_LEAST_PERCENT 0.5

struct outline_item {
	uint32_t id, depth;
	double percent;	    // what it is pruned by; no less than any child's
	double own_percent; // unless this is small too, it is no mere link in a chain
	const char *name;
	uint32_t image; // a call into another one is worth a line
};

struct outline {
	VEC(struct outline_item) items; // depth first
	bool inverted;
	size_t figures_width;
	void (*write_figures)(const struct view *view, const void *tree, uint32_t id);
	char *(*marks)(const struct view *view, const void *tree, uint32_t id); // follow the name
	const void *tree;
};

struct pruning {
	double percent;
	bool compact; // leaves out runs of frames that only pass on; if inverted, far callers
	size_t lines;
};

// Items with less need not be listed.
static inline double outline_least_percent(const struct view *view)
{
	return view->threshold_given || view->format != FORMAT_TEXT ? view->threshold
								    : OUTLINE_LEAST_PERCENT;
}

// Frees the items, and says how it pruned them.
struct pruning outline_write(const struct view *view, struct outline *outline);
// The image of a node's function.
static inline uint32_t outline_image(const struct tree *tree, uint32_t id)
{
	return profile_function(tree->query->profile, tree_function(tree, id))->image;
}

// " (inlined)" and the like, for a node of a tree.
char *outline_marks(const struct view *view, const struct tree *tree, uint32_t id);
