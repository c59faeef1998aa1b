// SPDX-License-Identifier: GPL-2.0-or-later
/* The block "difference": the tree of two profiles, and the change of each function. */
#include <math.h>

#include "libop/export/html.h"
#include "libop/report/difference.h"

// Bit 0 is for the share, and bit 1 for the amount.
static unsigned noise_bits(struct change change)
{
	return change.is_noise | change.is_growth_noise << 1;
}

static void write_change(struct table *table, const char *name, const struct difference *difference,
			 const struct amount part[SIDES])
{
	table_open_object(table, name);
	table_number(table, "before", part[BEFORE].weight);
	table_number(table, "after", part[AFTER].weight);
	table_number(table, "noise", noise_bits(difference_change(difference, part)));
	table_close(table);
}

// They are the roots of the difference that --tree=callers shows.
static void write_functions(struct table *table, const struct tree *before,
			    const struct tree *after)
{
	cleanup(tree_deinit) struct tree earlier, later;
	tree_invert(&earlier, before, INFINITY);
	tree_invert(&later, after, INFINITY);
	cleanup(difference_deinit) struct difference difference;
	difference_build(&difference, &earlier, &later);
	table_open_rows(table, "functions");
	vec_each (id, &difference.order) {
		table_open_object(table, NULL);
		table_text(table, "name", difference_label(&difference, *id));
		write_change(table, "self", &difference, difference_node(&difference, *id)->self);
		write_change(table, "total", &difference, difference_node(&difference, *id)->total);
		table_close(table);
	}
	table_close(table);
}

static void write_nodes(struct table *table, const struct difference *difference,
			const struct view *view)
{
	size_t count = difference->nodes.count;
	autofree double *shares = xcalloc(count, sizeof(*shares));
	for (uint32_t id = 0; id < count; id++) {
		struct change change =
			difference_change(difference, difference_node(difference, id)->total);
		shares[id] = MAX(change.before, change.after);
	}
	double least = html_least_share(view, shares, count);
	autofree uint32_t *copies = xcalloc(count, sizeof(*copies));
	struct html_column parents = {0}, labels = {0}, noise = {0}, weights[SIDES] = {0};
	uint32_t kept = 0;
	for (uint32_t id = 0; id < count; id++) {
		const struct difference_node *node = difference_node(difference, id);
		if (id && shares[id] < least)
			continue;
		copies[id] = kept++;
		html_column_add(&parents, copies[node->parent]);
		html_column_add(&labels, node->name);
		html_column_add(&noise, noise_bits(difference_change(difference, node->total)));
		for (enum side side = 0; side < SIDES; side++)
			html_column_add(&weights[side], node->total[side].weight);
	}
	html_column_write(&parents, table, "node_parent");
	html_column_write(&labels, table, "node_label");
	html_column_write(&noise, table, "node_noise");
	html_column_write(&weights[BEFORE], table, "node_before");
	html_column_write(&weights[AFTER], table, "node_after");
	html_write_pruning(table, kept < count, least);
}

static void write_side(struct table *table, const char *name, const struct query *query)
{
	table_open_object(table, name);
	html_write_selection(table, query);
	html_write_series(table, query_shown(query, 0));
	table_close(table);
}

// The page's own query has no cells.
static struct error *build_side(struct tree *tree, struct query *own, const struct query *query)
{
	struct query_options options = query->options;
	options.totals_only = false;
	TRY(query_run(own, query->reader, query->labels, query->selection, options));
	tree_build(tree, own, (struct tree_options){.inlined = true, .fold_recursion = true});
	return NULL;
}

struct error *html_write_difference(const struct view *view, const struct query *query)
{
	cleanup(query_deinit) struct query earlier = {0}, later = {0};
	cleanup(tree_deinit) struct tree before = {0}, after = {0};
	TRY(build_side(&before, &earlier, view->baseline));
	TRY(build_side(&after, &later, query));
	cleanup(difference_deinit) struct difference difference;
	difference_build(&difference, &before, &after);

	struct html_block block;
	struct table table;
	html_block_begin(&block);
	table_begin(&table, block.out, true);
	write_side(&table, "before", &earlier);
	write_side(&table, "after", &later);
	table_flag(&table, "exact", difference.exact);
	table_texts(&table, "names", (const char *const *)difference.names.strings.at,
		    difference.names.strings.count);
	write_nodes(&table, &difference, view);
	write_functions(&table, &before, &after);
	table_end(&table);
	html_block_end(&block, "difference", view->out);
	return NULL;
}
