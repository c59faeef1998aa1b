// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's cells as a calling-context tree of functions, with inclusive sums. The profile's own
 * tree has a node for each address; here all the addresses and copies of a function under one
 * caller are one node (see identity.h). A top-down tree has a root for each process.
 */
#pragma once

#include "libop/report/query.h"

struct tree_options {
	bool inlined;	     // inlined functions have nodes; otherwise each symbol has its own
	bool fold_recursion; // a function that calls itself has one node

	bool by_name;	     // namesakes in different programs share nodes, as they do labels
	bool by_application; // roots are applications and amounts go by column; else processes and
			     // series
};

struct tree_node {
	uint32_t parent; // 0 for a root
	uint32_t label;	 // a function; in a root of a top-down tree, a string or an image, plus 1
	uint32_t first_child;
	uint32_t depth : 30, recursive : 1;
	uint32_t called : 1;	 // some of it was a real call, and not inlined
	struct amount amounts[]; // inclusive, and then its own: `width` of each
};

struct tree {
	const struct query *query;
	size_t width;
	bool inverted;	     // roots are the sampled functions, and children their callers
	struct intern nodes; // node 0 is the parent of the roots, and has the totals
	struct tree_builder *builder;
	id_vec order; // depth first, heaviest first
};

void tree_build(struct tree *tree, const struct query *query, struct tree_options options);
/*
 * The inverse of a top-down tree. A root has its function's inclusive and own amounts; below it,
 * both are the part of the root's own amount that came by that path. Paths are not followed
 * further once they have less than `least_percent`.
 */
void tree_invert(struct tree *tree, const struct tree *from, double least_percent);
void tree_deinit(struct tree *tree);
// Lists any nodes whose rows begin with their parent's id: depth first, heaviest first.
void nodes_in_order(const struct intern *nodes,
		    uint64_t (*weight)(const void *context, uint32_t id), const void *context,
		    id_vec *order);

// An empty tree, for a view that only needs to tell contexts apart by their functions.
void tree_open(struct tree *tree, const struct query *query, struct tree_options options);
// Its node for a node of the profile, under the root for a process's name.
uint32_t tree_place(struct tree *tree, uint32_t process_name, uint32_t node);

// The string that a root goes by: a process's name, with its group if the query has an axis.
uint32_t tree_root_label(const struct query *query, uint32_t process_name, uint32_t group);
// Its node for a frame without callers.
uint32_t tree_place_alone(struct tree *tree, uint32_t frame);

// Replaces the names with those of the node's functions, outermost first.
void tree_context(const struct tree *tree, uint32_t id, name_vec *names);

static inline struct tree_node *tree_node(const struct tree *tree, uint32_t id)
{
	return intern_row(&tree->nodes, id);
}

static inline struct amount *tree_self(const struct tree *tree, uint32_t id)
{
	return tree_node(tree, id)->amounts + tree->width;
}

// The node's function, or 0 for a process.
static inline uint32_t tree_function(const struct tree *tree, uint32_t id)
{
	return tree->inverted || tree_node(tree, id)->parent ? tree_node(tree, id)->label : 0;
}

static inline bool tree_is_inlined(const struct tree *tree, uint32_t id)
{
	return tree_function(tree, id) && !tree_node(tree, id)->called;
}

// The label of a node's function, or the name of its process.
const char *tree_label(const struct tree *tree, uint32_t id);
// What nodes are ranked by: their inclusive share, or in an inverted tree their own; of whichever
// series they have most of.
double tree_percent(const struct tree *tree, uint32_t id);
// The same as a sort key.
uint64_t tree_weight(const struct tree *tree, uint32_t id);

/*
 * Lists the nodes that have no ancestor with the same key. Adding their inclusive amounts counts
 * each sample once for each key, whatever recursion there is. Key 0 is left out.
 */
void tree_outermost(const struct tree *tree, const uint32_t *key_of_node, size_t keys,
		    id_vec *nodes);
