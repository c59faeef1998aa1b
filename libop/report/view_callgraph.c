// SPDX-License-Identifier: GPL-2.0-or-later
/* The call graph: for each symbol, its callers above and its callees below. */
#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/report/arcs.h"
#include "libop/report/symbol_layout.h"

// The other end of an arc, filed under this end.
struct neighbour {
	uint64_t symbol;
	uint32_t function;
	bool self;
	const struct amount *amounts;
};

typedef VEC(struct neighbour) neighbours;

// By symbol, and within each by weight.
static void sort_neighbours(neighbours *list, bool heaviest_first)
{
	autovec VEC(struct {
		uint64_t weight;
		struct neighbour neighbour;
	}) weighed = {0};
	vec_each (item, list)
		vec_push(&weighed,
			 {heaviest_first ? ~item->amounts->weight : item->amounts->weight, *item});
	vec_sort_by_key(&weighed);
	for (size_t i = 0; i < weighed.count; i++)
		list->at[i] = weighed.at[i].neighbour;
	vec_sort_by_key(list);
}

static void write_neighbours(const struct symbol_layout *layout, const neighbours *list,
			     struct row_key symbol)
{
	size_t columns = layout->query->columns.count;
	uint64_t key = map_key(symbol.application, symbol.function);
	size_t first = vec_count_up_to(list, key - 1), end = vec_count_up_to(list, key);
	autofree struct amount *sum = xcalloc(2 * columns, sizeof(*sum));
	for (size_t i = first; i < end; i++)
		amounts_add(sum, list->at[i].amounts, columns);
	for (size_t i = first; i < end; i++) {
		const struct neighbour *other = &list->at[i];
		if (!other->self &&
		    percent_of(other->amounts->weight, sum->weight) < layout->view->threshold)
			continue;
		layout_write_line(
			layout,
			(struct layout_line){
				.key = arcs_symbol(layout->query, symbol.application,
						   other->function),
				.amounts = other->amounts,
				.whole = layout->view->global_percent ? layout->totals : sum,
				.running = sum + columns,
				.indent = "  ",
				.suffix = other->self ? " [self]" : NULL,
			});
	}
}

static void write_rule(const struct view *view)
{
	fputs("-------------------------------------------------------------------------------\n",
	      view->out);
}

static void write_text(const struct view *view, const struct query *query, struct arcs *arcs)
{
	autovec neighbours callers = {0}, callees = {0};
	vec_each (item, &arcs->symbols.rows)
		vec_push(&callees, {map_key((*item)->key.application, (*item)->key.function),
				    (*item)->key.function, true, (*item)->amounts});
	vec_each (item, &arcs->arcs.rows) {
		struct row_key key = (*item)->key;
		vec_push(&callers, {map_key(key.application, key.frame), key.function, false,
				    (*item)->amounts});
		vec_push(&callees, {map_key(key.application, key.function), key.frame, false,
				    (*item)->amounts});
	}
	sort_neighbours(&callers, false);
	sort_neighbours(&callees, true);
	rows_sort(&arcs->symbols.rows, query, &view->order);

	cleanup(layout_deinit) struct symbol_layout layout;
	layout_init(&layout, view, query, &arcs->symbols.rows);
	layout_write_titles(&layout);
	write_rule(view);
	autofree struct amount *running = xcalloc(query->columns.count, sizeof(*running));
	vec_each (row, &arcs->symbols.rows) {
		if (!row_reaches(*row, query, view->threshold) ||
		    !query_allows_function(query, (*row)->key.function))
			continue;
		write_neighbours(&layout, &callers, (*row)->key);
		layout_write_line(&layout, (struct layout_line){.key = (*row)->key,
								.amounts = (*row)->amounts,
								.whole = layout.totals,
								.running = running});
		write_neighbours(&layout, &callees, (*row)->key);
		write_rule(view);
	}
}

static int heavier_first(const void *left, const void *right, void *unused)
{
	(void)unused;
	return compare_u64((*(struct row *const *)right)->amounts->weight,
			   (*(struct row *const *)left)->amounts->weight);
}

void view_callgraph(const struct view *view, const struct query *query)
{
	cleanup(arcs_deinit) struct arcs arcs;
	arcs_build(&arcs, query);
	if (view->format == FORMAT_TEXT)
		return write_text(view, query, &arcs);
	vec_sort(&arcs.arcs.rows, heavier_first, NULL);
	struct table table;
	view_begin_table(view, query, "callgraph", &table);
	table_open_rows(&table, "rows");
	vec_each (row, &arcs.arcs.rows) {
		struct row_key key = (*row)->key;
		// As in the text, an arc is shown with a selected symbol at either end.
		if (!row_reaches(*row, query, view->threshold) ||
		    (!query_allows_function(query, key.function) &&
		     !query_allows_function(query, key.frame)))
			continue;
		table_open_object(&table, NULL);
		view_table_amounts(&table, query, (*row)->amounts);
		layout_table_names(&table, query, arcs_symbol(query, key.application, key.function),
				   "caller_");
		layout_table_names(&table, query, arcs_symbol(query, key.application, key.frame),
				   "callee_");
		table_text(&table, "application", label_image(query->labels, key.application));
		table_close(&table);
	}
	table_end(&table);
}
