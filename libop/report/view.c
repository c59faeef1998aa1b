// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/view.h"

#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/base/units.h"

void view_put(const struct view *view, const char *text)
{
	text_write(view->out, text, ESCAPE_TERMINAL);
}

void view_put_context(const struct view *view, const name_vec *names, size_t room)
{
	size_t used = 0;
	for (size_t i = names->count; i--;) {
		bool first = i + 1 == names->count;
		used += strlen(names->at[i]) + 3;
		fputs(first ? "" : " < ", view->out);
		if (!first && used > room && i + 2 < names->count) {
			fputs("...", view->out);
			return;
		}
		view_put(view, names->at[i]);
		if (equal(names->at[i], "main"))
			return;
	}
}

size_t view_rows(const struct view *view, size_t count, size_t lines_each)
{
	return view->threshold_given || view->format != FORMAT_TEXT
		       ? count
		       : MIN(count, MAX(view->lines, 24) * 3 / 4 / lines_each);
}

void view_write_omitted(const struct view *view, size_t shown, size_t count)
{
	if (shown < count && !view->no_header)
		fprintf(view->out, "\n%zu lighter rows are hidden; -t PERCENT shows more.\n",
			count - shown);
}

void view_percent(char text[16], double percent)
{
	if (percent == 0)
		snprintf(text, 16, "%7d", 0);
	else if (percent <= 0.001)
		snprintf(text, 16, "%7.1e", percent);
	else
		snprintf(text, 16, percent < 99.99995 ? "%7.4f" : "%7.3f", percent);
}

static void write_event_line(const struct view *view, const struct query *query,
			     const struct series *series)
{
	const struct metric *metric = &series->metric;
	const char *modes = metric->flags & METRIC_USER_ONLY	 ? "; user mode only"
			    : metric->flags & METRIC_KERNEL_ONLY ? "; kernel only"
								 : "";
	autofree char *mark = event_times_mark(&series->times);
	autofree char *line = format_text(
		"Counted %s events (%s%s%s%s%s) with a unit mask of 0x%02" PRIx64
		" (%s) count %" PRIu64,
		series->name, profile_string(query->profile, metric->description), modes,
		metric->count || !metric->frequency_hz ? "" : "; the count is a mean",
		mark ? "; " : "", mark ? mark : "", metric->unit_mask,
		metric->unit_mask ? "multiple flags" : "No unit mask", series_period(series));
	view_put(view, line);
	fputc('\n', view->out);
}

void view_write_header(const struct view *view, const struct query *query)
{
	static const char *const groups[] = {
		[AXIS_PROCESS] = "Processes with a thread group ID of",
		[AXIS_THREAD] = "Processes with a thread ID of",
		[AXIS_CPU] = "Samples on CPU",
	};
	if (view->no_header)
		return;
	const char *cpu = profile_fact(query->profile, FACT_CPU),
		   *mhz = profile_fact(query->profile, FACT_MHZ);
	autofree char *line = concat("CPU: ", cpu ? cpu : "unknown CPU", mhz ? ", speed " : "", mhz,
				     " MHz (estimated)", NULL);
	view_put(view, line);
	fputc('\n', view->out);
	if (query->shown.count == 1 && equal(query_shown(query, 0)->name, "cpu-clock"))
		fputs("Profiling through timer interrupt\n", view->out);
	for (size_t i = 0; i < query->shown.count; i++)
		write_event_line(view, query, query_shown(query, i));
	if (query->options.axis == AXIS_NONE || query->shown.count != 1)
		return;
	vec_each (column, &query->columns) {
		autofree char *title = query->options.axis >= AXIS_OBJECT
					       ? query_group_label(query, column->of.group)
					       : format_text("%s %d", groups[query->options.axis],
							     (int32_t)column->of.group);
		view_put(view, title);
		fputc('\n', view->out);
	}
}

void view_write_mark(const struct view *view, const struct series *series)
{
	autofree char *mark = event_times_mark(&series->times);
	if (mark)
		fprintf(view->out, ", %s", mark);
}

void view_write_total(const struct view *view, const struct query *query, size_t position)
{
	const struct series *series = query_shown(query, position);
	view_put(view, series->name);
	bool is_time = series->metric.flags & METRIC_NANOSECONDS;
	if (series->is_sampled)
		fprintf(view->out, ": %" PRIu64 " samples", series->total.samples);
	else if (!is_time)
		fprintf(view->out, ": %" PRIu64 "%s", series->total.weight,
			series->metric.flags & METRIC_BYTES ? " bytes" : ", counted exactly");
	if (is_time)
		fprintf(view->out, series->is_sampled ? ", %.2f s" : ": %.3f s, measured",
			(double)series->total.weight / 1e9);
	view_write_mark(view, series);
	fputs(series->metric.flags & METRIC_USER_ONLY ? ", user mode only\n" : "\n", view->out);
}

void view_write_sides(const struct view *view, const struct query *query, size_t position)
{
	fputs("before: ", view->out);
	view_write_total(view, view->baseline, position);
	fputs("after:  ", view->out);
	view_write_total(view, query, position);
}

char *view_incomplete(const struct query *query)
{
	autostrings string_vec parts = {0};
	for (size_t i = 0; i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		uint64_t stacks = series->incomplete.samples;
		autofree char *count =
			format_text(" (%" PRIu64 " stack%s)", stacks, stacks == 1 ? "" : "s");
		if (stacks || series->incomplete.weight)
			strings_add(&parts, "%.2f%% of %s%s", series_incomplete_percent(series),
				    series->name, stacks ? count : "");
	}
	return parts.count ? strings_join(&parts, ", ") : NULL;
}

void view_selection(const struct query *query, string_vec *words)
{
	const struct selection *selection = query->selection;
	vec_each (word, &selection->words)
		if (strncasecmp(*word, "session:", 8) != 0 &&
		    strncasecmp(*word, "archive:", 8) != 0)
			strings_add(words, "%s", *word);
	vec_each (name, &selection->symbols)
		strings_add(words, "-i %s", *name);
	vec_each (name, &selection->excluded_symbols)
		strings_add(words, "-e %s", *name);
	if (selection->exclude_dependent)
		strings_add(words, "-x");
	struct time_range times = selection->times;
	autofree char *from = times.first_us ? format_moment(times.first_us) : NULL,
		      *to = times.last_us != UINT64_MAX ? format_moment(times.last_us + 1) : NULL;
	if (from)
		strings_add(words, "--from=%s", from);
	if (to)
		strings_add(words, "--to=%s", to);
}

const char *view_memory_source(const struct query *query)
{
	const char *source = profile_fact(query->profile, FACT_MEMORY_SOURCE);
	return source ? source : "hardware";
}

bool view_lacks_levels(const struct query *query)
{
	return profile_fact(query->profile, FACT_MEMORY_SOURCE);
}

void view_write_notes(const struct view *view)
{
	vec_each (note, &view->notes) {
		fputs("Note: ", view->out);
		view_put(view, *note);
		fputc('\n', view->out);
	}
}

void view_write_remarks(const struct view *view, const string_vec *remarks)
{
	vec_each (remark, remarks) {
		view_put(view, *remark);
		fputc('\n', view->out);
	}
}

static bool is_estimated(const struct query *query)
{
	vec_each (times, &query->event_times)
		if (event_times_took_turns(times))
			return true;
	return false;
}

// What was selected, and how much of each event that comes to.
static void table_scope(struct table *table, const struct query *query, const char *selection,
			const char *totals)
{
	autostrings string_vec words = {0};
	view_selection(query, &words);
	table_strings(table, selection, &words);
	table_open_list(table, totals);
	for (size_t i = 0; table->json && i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		if (series->metric.flags & METRIC_HIDDEN)
			continue;
		table_open_object(table, NULL);
		table_text(table, "event", series->name);
		table_number(table, "samples", series->total.samples);
		table_number(table, "weight", series->total.weight);
		table_flag(table, "sampled", series->is_sampled);
		table_number(table, "incomplete", series->incomplete.samples);
		table_real(table, "incomplete_percent", series_incomplete_percent(series));
		table_close(table);
	}
	table_close(table);
}

void view_begin_table(const struct view *view, const struct query *query, const char *name,
		      struct table *table)
{
	table_begin(table, view->out, view->format == FORMAT_JSON);
	table_text(table, "view", name);
	table_text(table, "event", query->shown.count ? query_shown(query, 0)->name : NULL);
	table_flag(table, "estimated", is_estimated(query));
	table_strings(table, "notes", &view->notes);
	table_scope(table, query, "selection", "totals");
	if (view->baseline)
		table_scope(table, view->baseline, "before_selection", "before_totals");
}

void table_amount(struct table *table, const char *prefix, const char *suffix, struct amount amount,
		  uint64_t total)
{
	autofree char *samples = concat(prefix, "samples", suffix, NULL),
		      *weight = concat(prefix, "weight", suffix, NULL),
		      *percent = concat(prefix, "percent", suffix, NULL);
	table_number(table, samples, amount.samples);
	table_number(table, weight, amount.weight);
	table_real(table, percent, percent_of(amount.weight, total));
}

void view_table_amounts(struct table *table, const struct query *query,
			const struct amount *amounts)
{
	struct amount first = {0};
	for (size_t i = 0; i < query->columns.count; i++)
		amounts_add(&first, &amounts[i], query->columns.at[i].of.series == 0);
	table_amount(table, "", "", first, query_shown(query, 0)->total.weight);
	for (size_t i = 0; query->columns.count > 1 && i < query->columns.count; i++) {
		autofree char *label = query_column_label(query, i),
			      *suffix = concat(":", label, NULL);
		table_amount(table, "", suffix, amounts[i], query->columns.at[i].total.weight);
	}
	if (!table->json && is_estimated(query)) // CSV has no fields but those of its rows
		table_flag(table, "estimated", true);
}
