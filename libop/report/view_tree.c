// SPDX-License-Identifier: GPL-2.0-or-later
/* The calling-context tree, from the top or from the sampled functions. */
#include "libop/base/sort.h"
#include "libop/report/outline.h"

static void write_shares(const struct view *view, const void *context, uint32_t id)
{
	const struct tree *tree = context;
	const struct tree_node *node = tree_node(tree, id);
	for (size_t i = 0; i < tree->width; i++) {
		uint64_t total = tree_node(tree, 0)->amounts[i].weight,
			 self = tree_self(tree, id)[i].weight;
		if (tree->inverted && node->parent)
			fprintf(view->out, "%7s", "");
		else
			fprintf(view->out, "%6.1f%%", percent_of(node->amounts[i].weight, total));
		if (self)
			fprintf(view->out, "%6.1f%%  ", percent_of(self, total));
		else
			fprintf(view->out, "%7s  ", "");
	}
}

static char *marks(const struct view *view, const void *tree, uint32_t id)
{
	return outline_marks(view, tree, id);
}

static void write_heading(const struct view *view, const struct tree *tree)
{
	const struct query *query = tree->query;
	for (size_t i = 0; i < query->shown.count; i++)
		view_write_total(view, query, i);
	view_write_notes(view);
	fputc('\n', view->out);
	for (size_t i = 0; query->shown.count > 1 && i < query->shown.count; i++) {
		autofree char *title = format_text("%14.14s  ", query_shown(query, i)->name);
		view_put(view, title);
	}
	fputs(query->shown.count > 1 ? "\n" : "", view->out);
	for (size_t i = 0; i < tree->width; i++)
		fputs("  total   self  ", view->out);
	fputs(tree->inverted ? "function, and below it its callers\n"
			     : "function, and below it what it calls\n",
	      view->out);
}

static void write_text(const struct view *view, const struct tree *tree)
{
	struct outline outline = {.inverted = tree->inverted,
				  .figures_width = 16 * tree->width,
				  write_shares,
				  marks,
				  tree};
	vec_each (id, &tree->order) {
		double percent = tree_percent(tree, *id);
		if (percent >= outline_least_percent(view))
			vec_push(&outline.items, {*id, tree_node(tree, *id)->depth, percent,
						  percent_of(tree_self(tree, *id)->weight,
							     tree_node(tree, 0)->amounts->weight),
						  tree_label(tree, *id), outline_image(tree, *id)});
	}
	if (!view->no_header)
		write_heading(view, tree);
	struct pruning pruning = outline_write(view, &outline);
	if (view->no_header)
		return;
	fputc('\n', view->out);
	if (pruning.lines < tree->order.count && pruning.percent)
		fprintf(view->out, "Contexts below %g%%%s are hidden; -t PERCENT shows more.\n",
			pruning.percent,
			pruning.compact && tree->inverted ? ", and far callers," : "");
	autofree char *incomplete = view_incomplete(tree->query);
	if (!incomplete)
		return;
	fputs("Incomplete: ", view->out);
	view_put(view, incomplete);
	fputs("; --summary says why.\n", view->out);
}

static void write_amounts(struct table *table, const struct tree *tree, uint32_t id, size_t series,
			  const char *suffix)
{
	uint64_t total = tree_node(tree, 0)->amounts[series].weight;
	table_amount(table, "", suffix, tree_node(tree, id)->amounts[series], total);
	table_amount(table, "self_", suffix, tree_self(tree, id)[series], total);
}

static void write_row(struct table *table, const struct tree *tree, uint32_t id)
{
	const struct query *query = tree->query;
	const struct function *function = profile_function(query->profile, tree_function(tree, id));
	autovec name_vec context = {0};
	tree_context(tree, id, &context);
	uint32_t at = id;
	while (tree_node(tree, at)->parent)
		at = tree_node(tree, at)->parent;

	table_open_object(table, NULL);
	write_amounts(table, tree, id, 0, "");
	for (size_t i = 0; tree->width > 1 && i < tree->width; i++) {
		autofree char *suffix = concat(":", query_shown(query, i)->name, NULL);
		write_amounts(table, tree, id, i, suffix);
	}
	if (!tree->inverted)
		table_text(table, "process", tree_label(tree, at));
	table_text(table, "symbol", tree_label(tree, id));
	table_text(table, "image", label_image(query->labels, function->image));
	table_flag(table, "inlined", tree_is_inlined(tree, id));
	table_flag(table, "recursive", tree_node(tree, id)->recursive);
	table_texts(table, "context", context.at, context.count);
	table_close(table);
}

static void write_tree(const struct view *view, const struct tree *tree)
{
	if (view->format == FORMAT_TEXT)
		return write_text(view, tree);
	autovec VEC(struct { uint64_t sort_key, id; }) rows = {0};
	vec_each (id, &tree->order)
		if (tree_function(tree, *id) && tree_percent(tree, *id) >= view->threshold)
			vec_push(&rows, {~tree_weight(tree, *id), *id});
	vec_sort_by_key(&rows);
	struct table table;
	view_begin_table(view, tree->query, tree->inverted ? "callers" : "tree", &table);
	table_open_rows(&table, "rows");
	vec_each (row, &rows)
		write_row(&table, tree, row->id);
	table_end(&table);
}

void view_tree(const struct view *view, const struct query *query)
{
	cleanup(tree_deinit) struct tree tree;
	tree_build(&tree, query, (struct tree_options){.inlined = true, .fold_recursion = true});
	write_tree(view, &tree);
}

void view_callers(const struct view *view, const struct query *query)
{
	cleanup(tree_deinit) struct tree tree, inverted;
	tree_build(&tree, query, (struct tree_options){.inlined = true, .fold_recursion = true});
	tree_invert(&inverted, &tree, outline_least_percent(view));
	write_tree(view, &inverted);
}
