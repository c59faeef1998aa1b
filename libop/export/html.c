// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * One HTML file: the page, the profile, and the JSON of each view that the session has data for.
 * The notes of all of them are gathered in one list, which the page shows above every tab.
 */
#include "libop/export/html.h"

#include "libop/export/export.h"
#include "libop/report/catalog.h"

// In percent: rows with less are left out of a view, unless -t says otherwise.
#define LEAST_ROW 0.05

// Neighbours that format the same query share it.
static const struct embedded {
	const char *name;
	enum view_kind kind;
	enum grouping grouping;
	bool keeps_every_row;
} embedded_views[] = {
	{"summary", .kind = VIEW_SUMMARY},
	{"memory-levels", VIEW_MEMORY, GROUP_LEVEL, true},
	{"memory-lines", VIEW_MEMORY, .grouping = GROUP_LINE},
	{"sharing", .kind = VIEW_SHARING},
	{"data", .kind = VIEW_DATA},
	{"redundancy", .kind = VIEW_REDUNDANCY},
	{"reuse", .kind = VIEW_REUSE},
	{"schedule", VIEW_SCHEDULE, .keeps_every_row = true},
	{"ibs", .kind = VIEW_IBS},
};

static void write_view(const struct view *view, const struct embedded *embedded,
		       const struct query *query)
{
	struct html_block block;
	html_block_begin(&block);
	double least = embedded->keeps_every_row ? 0 : LEAST_ROW;
	struct view json = {.grouping = embedded->grouping,
			    .out = block.out,
			    .format = FORMAT_JSON,
			    .threshold = view->threshold_given ? view->threshold : least,
			    .threshold_given = view->threshold_given};
	view_catalog[embedded->kind].write(&json, query);
	html_block_end(&block, embedded->name, view->out);
}

static bool is_same_query(const struct query_options *a, const struct query_options *b)
{
	return a->series && b->series && equal(a->series, b->series) &&
	       a->whole_stacks == b->whole_stacks;
}

static void write_views(const struct view *view, const struct query *query, string_vec *notes)
{
	// Each view is about its own events, whichever were chosen for the trees.
	struct selection selection = *query->selection;
	selection.events = selection.counts = selection.unit_masks = (string_vec){0};
	struct query own = {0};
	bool is_ready = false;
	for (size_t i = 0; i < ARRAY_SIZE(embedded_views); i++) {
		const struct embedded *embedded = &embedded_views[i];
		const struct query_options *options = &view_catalog[embedded->kind].query;
		if (!view_applies(embedded->kind, query))
			continue;
		if (!is_same_query(options, &own.options)) {
			query_deinit(&own);
			// It fails if the events are unavailable, which the summary says.
			struct error *error =
				query_run(&own, query->reader, query->labels, &selection, *options);
			is_ready = !error;
			error_free(error);
		}
		if (!is_ready || !view_has_content(embedded->kind, &own))
			continue;
		view_notes(&own, notes);
		write_view(view, embedded, &own);
	}
	query_deinit(&own);
}

static void write_about(const struct view *view, const struct query *query, const string_vec *notes)
{
	struct html_block block;
	struct table table;
	html_block_begin(&block);
	table_begin(&table, block.out, true);
	table_text(&table, "version", PACKAGE_VERSION);
	table_strings(&table, "notes", notes);
	html_write_selection(&table, query);
	table_text(&table, "bursts", profile_fact(query->profile, FACT_BURSTS));
	table_flag(&table, "no_source", view->no_source);
	table_end(&table);
	html_block_end(&block, "about", view->out);
}

static struct error *write_html(const struct view *view, const struct query *query)
{
	fputs(html_page, view->out);
	TRY(html_write_profile(view, query));
	if (view->baseline)
		TRY(html_write_difference(view, query));
	autostrings string_vec notes = {0};
	vec_each (note, &view->notes)
		strings_add(&notes, "%s", *note);
	struct query inverted = *query;
	inverted.options.perspective = BOTTOM_UP;
	view_notes(&inverted, &notes);
	write_views(view, query, &notes);
	// It is last, so that the page can tell a file that is cut short.
	write_about(view, query, &notes);
	fputs("</body>\n</html>\n", view->out);
	return NULL;
}

const struct exporter export_html = {
	write_html, {TOP_DOWN, .whole_stacks = true, .totals_only = true}, .compares = true};
