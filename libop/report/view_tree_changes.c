// SPDX-License-Identifier: GPL-2.0-or-later
/* The difference between two calling-context trees. */
#include <math.h>

#include "libop/base/sort.h"
#include "libop/report/difference.h"
#include "libop/report/outline.h"

struct comparison {
	struct tree trees[SIDES];
	struct difference difference;
};

static void comparison_deinit(struct comparison *comparison)
{
	difference_deinit(&comparison->difference);
	tree_deinit(&comparison->trees[BEFORE]);
	tree_deinit(&comparison->trees[AFTER]);
}

// An inverted tree divides up what its roots cost by themselves.
static const struct amount *amounts_of(const struct comparison *comparison, uint32_t id)
{
	const struct difference_node *node = difference_node(&comparison->difference, id);
	return comparison->trees->inverted ? node->self : node->total;
}

static double size_of(const struct comparison *comparison, const struct amount part[SIDES])
{
	struct change change = difference_change(&comparison->difference, part);
	return fmax(fabs(change.growth), fabs(change.after - change.before));
}

static void write_figures(const struct view *view, const void *tree, uint32_t id)
{
	const struct comparison *comparison = tree;
	const struct amount *part = amounts_of(comparison, id);
	struct change change = difference_change(&comparison->difference, part);
	fprintf(view->out, "%6.1f%%%6.1f%% %+6.1f%c", change.before, change.after,
		change.after - change.before, change.is_noise ? '~' : ' ');
	char ratio[16];
	describe_ratio(ratio, part);
	fprintf(view->out, "%8s%c ", ratio, change.is_growth_noise ? '~' : ' ');
}

static char *marks(const struct view *view, const void *tree, uint32_t id)
{
	const struct comparison *comparison = tree;
	const uint32_t *source = difference_node(&comparison->difference, id)->source;
	enum side side = source[AFTER] ? AFTER : BEFORE;
	return outline_marks(view, &comparison->trees[side], source[side]);
}

static void write_heading(const struct view *view, const struct comparison *comparison)
{
	view_write_sides(view, comparison->trees[AFTER].query, 0);
	view_write_notes(view);
	fprintf(view->out, "\n before  after change   amount  function, and below it %s\n",
		comparison->trees->inverted ? "its callers" : "what it calls");
}

static void write_text(const struct view *view, const struct comparison *comparison)
{
	const struct difference *difference = &comparison->difference;
	// A context is shown for the largest change in or under it.
	autofree double *largest = xcalloc(difference->nodes.count, sizeof(*largest));
	for (uint32_t id = difference->nodes.count - 1; id; id--) {
		const struct difference_node *node = difference_node(difference, id);
		largest[id] =
			fmax(largest[id], fmax(size_of(comparison, amounts_of(comparison, id)),
					       size_of(comparison, node->self)));
		largest[node->parent] = fmax(largest[node->parent], largest[id]);
	}
	struct outline outline = {.inverted = comparison->trees->inverted,
				  .figures_width = 32,
				  write_figures,
				  marks,
				  comparison};
	vec_each (id, &difference->order) {
		const struct difference_node *node = difference_node(difference, *id);
		bool is_process = !node->parent && !outline.inverted;
		// -t 0 shows what did not change too.
		vec_push(&outline.items,
			 {*id, node->depth,
			  is_process && difference_node(difference, 0)->total[AFTER].weight ==
						  node->total[AFTER].weight
				  ? 100
				  : fmax(largest[*id], 1e-300),
			  size_of(comparison, node->self), difference_label(difference, *id),
			  node->source[AFTER]
				  ? outline_image(&comparison->trees[AFTER], node->source[AFTER])
				  : 0});
	}
	if (!view->no_header)
		write_heading(view, comparison);
	struct pruning pruning = outline_write(view, &outline);
	if (view->no_header)
		return;
	fprintf(view->out,
		"\nThe change is of the share, in points. The amount is the cost after, over the cost before.\n%s",
		difference->exact ? "Both are measured, and so have no sampling noise.\n"
				  : "~ marks what is within sampling noise.\n");
	if (pruning.lines < difference->order.count && pruning.percent)
		fprintf(view->out,
			"Changes below %g%% of the whole are hidden; -t PERCENT shows more.\n",
			pruning.percent);
}

static void write_table(const struct view *view, const struct comparison *comparison)
{
	const struct difference *difference = &comparison->difference;
	bool inverted = comparison->trees->inverted;
	autovec VEC(struct { uint64_t sort_key, id; }) rows = {0};
	vec_each (id, &difference->order) {
		double size = size_of(comparison, amounts_of(comparison, *id));
		if ((inverted || difference_node(difference, *id)->parent) &&
		    size >= view->threshold)
			vec_push(&rows, {~percent_key(size), *id});
	}
	vec_sort_by_key(&rows);
	struct table table;
	view_begin_table(view, comparison->trees[AFTER].query,
			 inverted ? "callers-difference" : "tree-difference", &table);
	table_open_rows(&table, "rows");
	autovec name_vec context = {0};
	vec_each (row, &rows) {
		const struct difference_node *node = difference_node(difference, row->id);
		enum side side = node->source[AFTER] ? AFTER : BEFORE;
		tree_context(&comparison->trees[side], node->source[side], &context);
		table_open_object(&table, NULL);
		difference_table(&table, "", amounts_of(comparison, row->id), &difference->wholes);
		difference_table(&table, "self_", node->self, &difference->wholes);
		table_text(&table, "symbol", difference_label(difference, row->id));
		table_texts(&table, "context", context.at, context.count);
		table_close(&table);
	}
	table_end(&table);
}

void view_tree_changes(const struct view *view, const struct query *query)
{
	cleanup(comparison_deinit) struct comparison comparison;
	for (enum side side = 0; side < SIDES; side++) {
		struct tree *tree = &comparison.trees[side];
		tree_build(tree, side == BEFORE ? view->baseline : query,
			   (struct tree_options){.inlined = true, .fold_recursion = true});
		if (query->options.perspective == BOTTOM_UP) {
			cleanup(tree_deinit) struct tree top_down = *tree;
			tree_invert(tree, &top_down, 0);
		}
	}
	difference_build(&comparison.difference, &comparison.trees[BEFORE],
			 &comparison.trees[AFTER]);
	(view->format == FORMAT_TEXT ? write_text : write_table)(view, &comparison);
}
