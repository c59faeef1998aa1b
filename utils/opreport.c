// SPDX-License-Identifier: GPL-2.0-or-later
/* opreport: shows a session. */
#include <errno.h>

#include "libop/base/directory.h"
#include "utils/columns.h"

static bool has_waits(const struct profile *profile)
{
	uint32_t name = strtab_find(&profile->strings, METRIC_OFF_CPU);
	for (uint32_t id = 1; name && id < profile_count(profile, TABLE_METRIC); id++)
		if (profile_metric(profile, id)->name == name)
			return true;
	return false;
}

// Runs a query of memory-accesses again for memory-latency, if any load waited.
static struct error *weigh_by_latency(struct reading *reading, struct query *query)
{
	const struct series *latency = query_find(query, METRIC_LATENCY);
	if (!latency || !latency->total.weight)
		return NULL;
	struct query_options how = query->options;
	query_deinit(query);
	strings_free(&reading->selection.events);
	strings_add(&reading->selection.events, METRIC_LATENCY);
	return query_run(query, &reading->reader, &reading->labels, &reading->selection, how);
}

// A difference of trees or stacks has room for one event, and OProfile's table for all.
static bool has_one_event(const struct report_options *options)
{
	const struct view_entry *entry = &view_catalog[options->kind];
	return entry->one_event || (options->reading.braces && !entry->oprofile_layout);
}

static struct error *run_query(struct report_options *options, struct query *query)
{
	struct reading *reading = &options->reading;
	const struct view_entry *entry = &view_catalog[options->kind];
	struct query_options how = options->exporter && !options->exporter->has_columns
					   ? options->exporter->query
					   : entry->query;
	how.axis = options->axis ? options->axis : how.axis;
	how.perspective = options->view.inclusive ? TOP_DOWN : how.perspective;
	how.every_note = options->exporter && !options->exporter->one_event;
	how.merge_unit_masks = options->merge & MERGE_UNIT_MASK;
	how.merge_applications = options->merge & MERGE_LIB;
	const char *merged = profile_fact(&reading->reader.profile, FACT_MERGE);
	how.merge_applications |=
		merged && equal(merged, "images") && !reading->selection.exclude_dependent;
	how.merge_kernel = merged && !entry->kernel_by_application;
	bool has_columns = entry->oprofile_layout;
	TRY(columns_check_axis(reading, options->axis));
	// Whoever records waits compares those, in a view that has room for one event.
	if (reading->braces && has_one_event(options) && has_waits(&reading->reader.profile))
		how.series = METRIC_OFF_CPU;
	if (has_columns && how.axis == AXIS_NONE && !reading->braces)
		TRY(columns_recorded_axis(reading, options->merge, &how.axis));
	if (options->exports_data)
		strings_add(&reading->selection.events, METRIC_ACCESSES);
	TRY(query_run(query, &reading->reader, &reading->labels, &reading->selection, how));
	if (options->exports_data)
		TRY(weigh_by_latency(reading, query));
	TRY(view_check(options->kind, &options->view, query));
	return has_columns && !options->exporter ? columns_check(query) : NULL;
}

static struct error *write_view(struct report_options *options, const struct query *query)
{
	struct view *view = &options->view;
	const struct exporter *exporter = options->exporter;
	if (exporter && exporter->is_directory)
		return exporter->write(view, query);
	bool private =
		query->reader->is_private || (view->baseline && view->baseline->reader->is_private);
	// An export may yet refuse, and the file is then left as it was.
	int fd = view->path ? file_create_for_export(view->path, private) : -1;
	view->out = !view->path ? stdout : fd < 0 ? NULL : fdopen(fd, "w");
	if (!view->out)
		return error_os(errno, "write %s", view->path);
	if (exporter)
		TRY(exporter->write(view, query));
	else if (view->baseline)
		view_catalog[options->kind].compare(view, query);
	else
		view_catalog[options->kind].write(view, query);
	if (view->path && fflush(view->out) == 0 &&
	    ftruncate(fileno(view->out), ftello(view->out)) < 0 && errno != EINVAL)
		return error_os(errno, "write %s", view->path);
	return cli_close_output(view->out, view->path ? view->path : "the report");
}

// Reads a session and runs the view's query. Adds the notes, even if it fails.
static struct error *prepare(struct report_options *options, struct query *query)
{
	TRY(reading_open(&options->reading));
	struct error *error = run_query(options, query);
	if (query->reader)
		view_notes(query, &options->view.notes);
	return error || view_has_content(options->kind, query) ? error
							       : reading_explain_empty(query);
}

// The views that show one event alone need only that one to be the same.
static struct error *check_events(const struct report_options *options, const struct query *before,
				  const struct query *after)
{
	bool all = !has_one_event(options),
	     same = !all || before->shown.count == after->shown.count;
	for (size_t i = 0; same && i < (all ? after->shown.count : 1); i++)
		same = equal(query_shown(before, i)->name, query_shown(after, i)->name);
	return same ? NULL
		    : error_new(
			      "the two profiles are of different events (%s%s and %s%s); select one that both have with event:NAME",
			      query_shown(before, 0)->name, before->shown.count > 1 ? ", ..." : "",
			      query_shown(after, 0)->name, after->shown.count > 1 ? ", ..." : "");
}

static struct error *prepare_baseline(struct report_options *options, struct report_options *first,
				      const struct query *query, struct query *baseline)
{
	first->reading.is_quiet = true;
	struct error *error = prepare(first, baseline);
	vec_each (note, &first->view.notes)
		if (!strings_contain(&options->view.notes, *note))
			strings_add(&options->view.notes, "In the first profile: %s", *note);
	if (error)
		return error_append(error, " (in the first profile)");
	options->view.baseline = baseline;
	labels_pair(baseline->labels, query->labels);
	return check_events(options, baseline, query);
}

static struct error *report(struct report_options *options, struct report_options *first)
{
	cleanup(query_deinit) struct query query = {0}, baseline = {0};
	struct view *view = &options->view;
	struct error *error = prepare(options, &query);
	if (!error && first)
		error = prepare_baseline(options, first, &query, &baseline);
	bool one_event = options->exporter ? options->exporter->one_event : has_one_event(options);
	if (!error && one_event && query.shown.count > 1)
		strings_add(&view->notes, "This is of %s alone; event:NAME selects another event.",
			    query_shown(&query, 0)->name);
	if (error || view_catalog[options->kind].oprofile_layout || view->format != FORMAT_TEXT ||
	    options->exporter || view->no_header)
		vec_each (note, &view->notes)
			cli_say("%s", *note);
	error = error ? error : write_view(options, &query);
	view->baseline = NULL;
	return error;
}

int main(int argc, char **argv)
{
	cleanup(report_options_deinit) struct report_options options, first = {0};
	report_options_parse(&options, argc, argv, TAKES_SECOND);
	if (options.reading.braces)
		report_options_parse(&first, argc, argv, TAKES_FIRST);
	cli_confine(options.view.path);
	return cli_report(report(&options, options.reading.braces ? &first : NULL));
}
