// SPDX-License-Identifier: GPL-2.0-or-later
/* How unevenly each function's cost falls on ranks, or on whatever else is kept apart. */
#include "libop/base/sort.h"
#include "libop/report/view.h"

struct spread {
	uint64_t sum, least, most;
	uint32_t groups; // that have any of it
	uint32_t heaviest;
	uint32_t last_cell; // that was added, so that recursion counts once
	uint64_t so_far;    // in the present group
};

struct imbalance {
	const struct query *query;
	struct spread *functions; // function 0 is the whole
	size_t groups;
};

static void end_group(struct spread *spread, uint32_t group)
{
	uint64_t weight = spread->so_far;
	spread->so_far = 0;
	spread->sum += weight;
	spread->least = spread->groups++ ? MIN(spread->least, weight) : weight;
	spread->heaviest = weight > spread->most ? group : spread->heaviest;
	spread->most = MAX(spread->most, weight);
}

static void add_cell(struct imbalance *imbalance, uint32_t function, uint32_t id, id_vec *touched)
{
	struct spread *spread = &imbalance->functions[function];
	if (spread->last_cell == id)
		return;
	if (!spread->so_far)
		vec_push(touched, function);
	spread->last_cell = id;
	spread->so_far += query_cell(imbalance->query, id)->amount.weight;
}

static void measure(struct imbalance *imbalance, bool inclusive)
{
	const struct query *query = imbalance->query;
	const struct profile *profile = query->profile;
	autovec id_vec functions = {0}, touched = {0};
	for (uint32_t frame = 0; frame < profile_count(profile, TABLE_FRAME); frame++)
		vec_push(&functions, profile_frame_function(profile, frame));
	autovec VEC(struct { uint64_t group, id; }) cells = {0};
	for (uint32_t id = 1; id < query->cells.count; id++)
		if (!query_cell(query, id)->key.of.series && query_cell(query, id)->amount.weight)
			vec_push(&cells, {query_cell(query, id)->key.of.group, id});
	vec_sort_by_key(&cells);
	vec_each (cell, &cells) {
		add_cell(imbalance, 0, cell->id, &touched);
		for (uint32_t node = query_cell(query, cell->id)->key.node; node;
		     node = inclusive ? profile_node(profile, node)->parent : 0)
			add_cell(imbalance, functions.at[profile_node(profile, node)->frame],
				 cell->id, &touched);
		if (cell + 1 < cells.at + cells.count && cell[1].group == cell->group)
			continue;
		vec_each (function, &touched)
			end_group(&imbalance->functions[*function], cell->group);
		touched.count = 0;
	}
}

// A rank that took no sample at all counts too.
static size_t imbalance_groups(const struct query *query)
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

struct error *imbalance_check(const struct view *view, const struct query *query)
{
	(void)view;
	if (query->any && imbalance_groups(query) < 2)
		return error_new(
			"there is only one of them, and so nothing to compare; select more, or another kind with --separate");
	return NULL;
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
	uint64_t sort_key;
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
	write_spread(view, imbalance, imbalance->functions);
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
	table_flag(&table, "with_callees", view->inclusive);
	table_number(&table, "groups", imbalance->groups);
	table_spread(&table, imbalance, imbalance->functions);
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
	autofree struct spread *functions = xcalloc(count, sizeof(*functions));
	struct imbalance imbalance = {.query = query, .functions = functions};
	measure(&imbalance, view->inclusive);
	imbalance.groups = MAX(imbalance_groups(query), 1);
	autovec ranking rows = {0};
	for (uint32_t function = 1; function < count; function++) {
		const struct spread *spread = &functions[function];
		if (spread->sum && percent_of(spread->most, functions->most) >= view->threshold)
			vec_push(&rows, {~(spread->most - spread->sum / imbalance.groups), function,
					 spread});
	}
	vec_sort_by_key(&rows);
	(view->format == FORMAT_TEXT ? write_text : write_table)(view, &imbalance, &rows);
}
