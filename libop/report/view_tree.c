// SPDX-License-Identifier: GPL-2.0-or-later
/* The calling-context tree, from the top or from the sampled functions. */
#include "libop/base/sort.h"
#include "libop/report/tree_text.h"

static void write_amounts(struct table *table, const struct tree *tree, uint32_t id, size_t series,
			  const char *suffix)
{
	static const char *const fields[] = {"samples",	     "weight",	    "percent",
					     "self_samples", "self_weight", "self_percent"};
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		struct amount amount =
			(i < 3 ? tree_node(tree, id)->amounts : tree_self(tree, id))[series];
		autofree char *name = concat(fields[i], suffix, NULL);
		if (i % 3 == 2)
			table_real(table, name,
				   percent_of(amount.weight,
					      tree_node(tree, 0)->amounts[series].weight));
		else
			table_number(table, name, i % 3 ? amount.weight : amount.samples);
	}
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
	table_flag(table, "inlined", function->inlined);
	table_flag(table, "recursive", tree_node(tree, id)->recursive);
	table_texts(table, "context", context.at, context.count);
	table_close(table);
}

static void write_tree(const struct view *view, const struct tree *tree)
{
	if (view->format == FORMAT_TEXT)
		return tree_write_text(view, tree);
	autovec VEC(struct { uint64_t lightness, id; }) rows = {0};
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
	tree_invert(&inverted, &tree,
		    view->threshold_given || view->format != FORMAT_TEXT ? view->threshold
									 : TREE_LEAST_PERCENT);
	write_tree(view, &inverted);
}
