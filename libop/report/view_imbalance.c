// SPDX-License-Identifier: GPL-2.0-or-later
/* How unevenly each function's cost falls on ranks, or on whatever else is kept apart. */
#include "libop/base/sort.h"
#include "libop/report/view.h"

struct spread {
	uint64_t sum, least, most;
	uint32_t groups; // that have any of it
	uint32_t heaviest;
};

struct function_spread {
	struct spread self, total;
	uint64_t self_so_far, total_so_far; // in the present group
};

struct imbalance {
	const struct query *query;
	struct function_spread *functions; // function 0 is the whole
	size_t groups;
};

static void spread_add(struct spread *spread, uint32_t group, uint64_t *so_far)
{
	uint64_t weight = *so_far;
	*so_far = 0;
	if (!weight)
		return;
	spread->sum += weight;
	spread->least = spread->groups++ ? MIN(spread->least, weight) : weight;
	spread->heaviest = weight > spread->most ? group : spread->heaviest;
	spread->most = MAX(spread->most, weight);
}

static void measure(struct imbalance *imbalance, const struct tree *tree)
{
	size_t count = profile_count(tree->query->profile, TABLE_FUNCTION);
	autofree uint32_t *keys = xcalloc(tree->nodes.count, sizeof(*keys));
	for (uint32_t id = 1; id < tree->nodes.count; id++)
		keys[id] = tree_function(tree, id);
	autovec id_vec outermost = {0}, touched = {0};
	tree_outermost(tree, keys, count, &outermost);
	uint32_t group = 0;
	for (size_t i = 0, next = 0; i <= tree->order.count; i++) {
		uint32_t id = i < tree->order.count ? tree->order.at[i] : 0;
		if (!keys[id]) {
			vec_each (function, &touched) {
				struct function_spread *own = &imbalance->functions[*function];
				spread_add(&own->self, group, &own->self_so_far);
				spread_add(&own->total, group, &own->total_so_far);
			}
			touched.count = 0;
			group = tree_node(tree, id)->label - 2;
		}
		struct function_spread *own = &imbalance->functions[keys[id]];
		bool is_outermost = next < outermost.count && outermost.at[next] == id;
		next += is_outermost;
		own->self_so_far +=
			(keys[id] ? tree_self(tree, id) : tree_node(tree, id)->amounts)->weight;
		if (is_outermost || !keys[id]) {
			own->total_so_far += tree_node(tree, id)->amounts->weight;
			vec_push(&touched, keys[id]);
		}
	}
}

// A rank that took no sample at all counts too.
size_t imbalance_groups(const struct query *query)
{
	size_t ranks = 0, sampled = 0;
	const char *rank;
	for (uint32_t position = 0;
	     query->options.axis == AXIS_RANK &&
	     (rank = profile_next_fact(query->profile, FACT_RANK, &position));)
		ranks += selection_allows_rank(query->selection, rank);
	vec_each (column, &query->columns)
		sampled += column->of.series == 0;
	return MAX(ranks, sampled);
}

struct figures {
	double least, mean, most;
};

static struct figures figures_of(const struct imbalance *imbalance, const struct spread *spread)
{
	return (struct figures){spread->groups < imbalance->groups ? 0 : (double)spread->least,
				(double)spread->sum / (double)MAX(imbalance->groups, 1),
				(double)spread->most};
}

static void write_spread(const struct view *view, const struct imbalance *imbalance,
			 const struct spread *spread)
{
	struct figures figures = figures_of(imbalance, spread);
	bool is_time = query_shown(imbalance->query, 0)->metric.flags & METRIC_NANOSECONDS;
	if (is_time)
		fprintf(view->out, "%10.4f %10.4f %10.4f", figures.least / 1e9, figures.mean / 1e9,
			figures.most / 1e9);
	else
		fprintf(view->out, "%10.4g %10.4g %10.4g", figures.least, figures.mean,
			figures.most);
	autofree char *group = query_group_label(imbalance->query, spread->heaviest);
	autofree char *rest = format_text(" %8.2f  %-12s ",
					  figures.mean ? figures.most / figures.mean : 0, group);
	view_put(view, rest);
}

typedef VEC(struct ranked {
	uint64_t evenness;
	uint32_t function;
	const struct spread *spread;
}) ranking;

static void write_text(const struct view *view, const struct imbalance *imbalance,
		       const ranking *rows)
{
	const struct query *query = imbalance->query;
	if (!view->no_header) {
		view_write_total(view, query, 0);
		view_write_notes(view);
		fprintf(view->out,
			"\n%s %s of %zu, by how far the most is above the mean:\n%10s %10s %10s %8s  %-12s function\n",
			query_shown(query, 0)->metric.flags & METRIC_NANOSECONDS ? "Seconds"
										 : "Amounts",
			view->inclusive ? "with callees, for each" : "for each", imbalance->groups,
			"min", "mean", "max", "max/mean", "max is in");
	}
	write_spread(view, imbalance, &imbalance->functions->total);
	fputs("[all]\n", view->out);
	size_t shown = view_rows(view, rows->count, 1);
	for (size_t i = 0; i < shown; i++) {
		write_spread(view, imbalance, rows->at[i].spread);
		view_put(view, label_plain(query->labels, rows->at[i].function));
		fputc('\n', view->out);
	}
	view_write_omitted(view, shown, rows->count);
}

static void table_spread(struct table *table, const struct imbalance *imbalance,
			 const struct spread *spread)
{
	struct figures figures = figures_of(imbalance, spread);
	autofree char *group = query_group_label(imbalance->query, spread->heaviest);
	table_number(table, "min", (uint64_t)figures.least);
	table_real(table, "mean", figures.mean);
	table_number(table, "max", spread->most);
	table_text(table, "max_in", group);
}

static void write_table(const struct view *view, const struct imbalance *imbalance,
			const ranking *rows)
{
	const struct query *query = imbalance->query;
	struct table table;
	view_begin_table(view, query, "imbalance", &table);
	table_number(&table, "groups", imbalance->groups);
	table_spread(&table, imbalance, &imbalance->functions->total);
	table_open_rows(&table, "rows");
	vec_each (row, rows) {
		table_open_object(&table, NULL);
		table_spread(&table, imbalance, row->spread);
		table_text(&table, "symbol", label_symbol(query->labels, row->function));
		table_text(&table, "image",
			   label_image(query->labels,
				       profile_function(query->profile, row->function)->image));
		table_close(&table);
	}
	table_end(&table);
}

void view_imbalance(const struct view *view, const struct query *query)
{
	size_t count = profile_count(query->profile, TABLE_FUNCTION);
	autofree struct function_spread *functions = xcalloc(count, sizeof(*functions));
	struct imbalance imbalance = {.query = query, .functions = functions};
	cleanup(tree_deinit) struct tree tree;
	tree_build(&tree, query, (struct tree_options){.by_group = true});
	measure(&imbalance, &tree);
	imbalance.groups = MAX(imbalance_groups(query), 1);
	autovec ranking rows = {0};
	for (uint32_t function = 1; function < count; function++) {
		const struct spread *spread =
			view->inclusive ? &functions[function].total : &functions[function].self;
		if (spread->sum &&
		    percent_of(spread->most, functions->total.most) >= view->threshold)
			vec_push(&rows, {~(spread->most - spread->sum / imbalance.groups), function,
					 spread});
	}
	vec_sort_by_key(&rows);
	(view->format == FORMAT_TEXT ? write_text : write_table)(view, &imbalance, &rows);
}
