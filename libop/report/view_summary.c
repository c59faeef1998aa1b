// SPDX-License-Identifier: GPL-2.0-or-later
/* What was recorded, and how far it can be trusted. */
#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/base/units.h"
#include "libop/report/view.h"

enum { CAUSES_IN_TEXT = 8, VALUES_IN_TEXT = 4 };

// The lines that open the summary.
typedef VEC(struct field {
	const char *title;
	char *value;
}) field_vec;

static void fields_free(field_vec *fields)
{
	vec_each (field, fields)
		free(field->value);
	vec_free(fields);
}

/*
 * Incomplete stacks by cause and culprit: in a key, `image` is the cause and `function` is the
 * outermost one that was reached.
 */
static void group_causes(struct group *causes, const struct query *query)
{
	const struct profile *profile = query->profile;
	autofree uint32_t *outermost =
		xcalloc(profile_count(profile, TABLE_NODE), sizeof(*outermost));
	for (uint32_t id = 1; id < profile_count(profile, TABLE_NODE); id++) {
		uint32_t parent = profile_node(profile, id)->parent;
		outermost[id] =
			parent && profile_node(profile, parent)->parent ? outermost[parent] : id;
	}
	group_init(causes, query->columns.count);
	for (uint32_t id = 1; id < query->cells.count; id++) {
		const struct cell *cell = query_cell(query, id);
		const struct node *culprit = profile_node(profile, outermost[cell->key.node]);
		uint32_t cause =
			profile_frame(profile, profile_node(profile, culprit->parent)->frame)
				->image;
		if (profile_image(profile, cause)->kind != IMAGE_CUT)
			continue;
		// Markers, such as those for the threads of waits without stacks, share a row.
		uint32_t function = profile_frame_function(profile, culprit->frame);
		bool is_marker =
			profile_image(profile, profile_function(profile, function)->image)->kind ==
			IMAGE_MARKER;
		uint32_t row =
			group_add(causes, (struct row_key){.image = cause,
							   .function = is_marker ? 0 : function});
		amounts_add(((struct row *)intern_row(&causes->table, row))->amounts, &cell->amount,
			    1);
	}
	group_list(causes);
	rows_sort(&causes->rows, query, &(struct sort_order){0});
}

static const char *cause_text(const struct query *query, const struct row *row)
{
	return profile_string(query->profile, profile_image(query->profile, row->key.image)->path);
}

static const char *culprit_text(const struct query *query, const struct row *row)
{
	return row->key.function ? label_plain(query->labels, row->key.function) : "";
}

static uint64_t lost_count(const struct query *query)
{
	return query_counter(query, COUNTER_LOST) + query_counter(query, COUNTER_UNSTORED);
}

static double duration_s(const struct query *query)
{
	return query->samples ? (double)(query->times.last_us - query->times.first_us) / 1e6 : 0;
}

// Most recordings count their time from boot.
static bool is_dated(const struct query *query)
{
	return query->samples && query->times.first_us > UINT64_C(1000000000) * 1000000;
}

static void list_fields(const struct query *query, field_vec *fields)
{
	static const char *const facts[][2] = {{FACT_COMMAND, "Command"}, {FACT_HOST, "Host"},
					       {FACT_RANKS, "Ranks"},	  {FACT_KERNEL, "Kernel"},
					       {FACT_CPU, "CPU"},	  {FACT_CORES, "Cores"}};
	const char *value;
	for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
		for (uint32_t at = 0;
		     (value = profile_next_fact(query->profile, facts[i][0], &at));)
			vec_push(fields, {facts[i][1], xstrdup(value)});
	autofree char *start = is_dated(query) ? format_moment(query->times.first_us) : NULL;
	if (query->samples)
		vec_push(fields, {"Time", format_text("%.2f s%s%s", duration_s(query),
						      start ? " from " : "", start ? start : "")});
	autostrings string_vec words = {0};
	view_selection(query, &words);
	if (words.count)
		vec_push(fields, {"Selected", strings_join(&words, " ")});
	uint64_t invalid = query_counter(query, COUNTER_INVALID),
		 guessed = query_counter(query, COUNTER_GUESSED);
	vec_push(fields,
		 {"Samples", format_text("%" PRIu64 "%s", query_counter(query, COUNTER_SAMPLES),
					 words.count ? " recorded, selected or not" : "")});
	vec_push(fields, {"Lost", format_text("%" PRIu64, lost_count(query))});
	vec_push(fields, {"Throttled", format_text("%" PRIu64 " times",
						   query_counter(query, COUNTER_THROTTLED))});
	if (invalid)
		vec_push(fields,
			 {"Dropped",
			  format_text("%" PRIu64 " IBS samples without a valid instruction address",
				      invalid)});
	if (guessed)
		vec_push(fields,
			 {"Estimated",
			  format_text(
				  "%" PRIu64
				  " stacks rest on frame pointers, and not on unwind information",
				  guessed)});
	vec_push(fields, {"Incomplete", view_incomplete(query) ?: xstrdup("none")});
}

// A title may have many values, as after --append.
static void write_fields(const struct view *view, const field_vec *fields)
{
	size_t run = 0;
	vec_each (field, fields) {
		bool is_last = field + 1 == fields->at + fields->count ||
			       !equal(field[1].title, field->title);
		autofree char *title = concat(field->title, ":", NULL);
		if (++run <= VALUES_IN_TEXT) {
			fprintf(view->out, "%-12s", title);
			view_put(view, field->value);
			fputc('\n', view->out);
		} else if (is_last) {
			fprintf(view->out, "%-12sand %zu more\n", title, run - VALUES_IN_TEXT);
		}
		run = is_last ? 0 : run;
	}
}

static void write_event(const struct view *view, const struct series *series)
{
	const struct metric *metric = &series->metric;
	if (metric->flags & METRIC_UNAVAILABLE)
		fprintf(view->out, "%12s  ", "unavailable");
	else
		fprintf(view->out, "%12" PRIu64 "  ", series->total.samples);
	view_put(view, series->name);
	// Sampled bytes give shares, but no amounts.
	if ((metric->flags & METRIC_BYTES) && !series->is_sampled)
		fprintf(view->out, ", %" PRIu64 " bytes", series->total.weight);
	if (!(metric->flags & (METRIC_PRIMARY | METRIC_NANOSECONDS))) {
		fputc('\n', view->out);
		return;
	}
	if (metric->frequency_hz)
		fprintf(view->out, ", at %u Hz", metric->frequency_hz);
	else if (metric->count)
		fprintf(view->out, ", count %" PRIu64, metric->count);
	if (metric->flags & METRIC_NANOSECONDS)
		fprintf(view->out, ", %.3f s", (double)series->total.weight / 1e9);
	view_write_mark(view, series);
	fputs(metric->flags & METRIC_USER_ONLY	   ? ", user mode only\n"
	      : metric->flags & METRIC_KERNEL_ONLY ? ", kernel only\n"
						   : "\n",
	      view->out);
}

static void write_text(const struct view *view, const struct query *query, const field_vec *fields,
		       const row_vec *causes)
{
	FILE *out = view->out;
	write_fields(view, fields);
	for (size_t i = 0; i < MIN(causes->count, CAUSES_IN_TEXT); i++) {
		const struct row *row = causes->at[i];
		autofree char *line =
			concat(cause_text(query, row), row->key.function ? ", at " : NULL,
			       culprit_text(query, row), NULL);
		fprintf(out, "%12.0" PRIu64 "  ", row->amounts->samples);
		view_put(view, line);
		fputc('\n', out);
	}
	fputs("Events:\n", out);
	vec_each (series, &query->series)
		if (!(series->metric.flags & (METRIC_COUNTER | METRIC_HIDDEN)))
			write_event(view, series);
	view_write_notes(view);
}

static void write_event_rows(struct table *table, const struct query *query, bool auxiliary)
{
	(auxiliary ? table_open_list : table_open_rows)(table, auxiliary ? "metrics" : "events");
	vec_each (series, &query->series) {
		const struct metric *metric = &series->metric;
		if ((metric->flags & (METRIC_COUNTER | METRIC_HIDDEN)) ||
		    auxiliary != ((metric->flags & METRIC_AUXILIARY) != 0))
			continue;
		table_open_object(table, NULL);
		table_text(table, "name", series->name);
		bool available = !(metric->flags & METRIC_UNAVAILABLE);
		table_optional(table, "samples", available, series->total.samples);
		table_optional(table, "weight", available && !event_times_never_ran(&series->times),
			       series->total.weight);
		table_flag(table, "available", available);
		table_text(table, "unit",
			   metric->flags & METRIC_NANOSECONDS ? "nanoseconds"
			   : metric->flags & METRIC_BYTES     ? "bytes"
							      : "events");
		table_number(table, "count", metric->count);
		table_number(table, "frequency", metric->frequency_hz);
		table_number(table, "unit_mask", metric->unit_mask);
		table_flag(table, "kernel", !(metric->flags & METRIC_USER_ONLY));
		table_flag(table, "user", !(metric->flags & METRIC_KERNEL_ONLY));
		table_text(table, "description",
			   profile_string(query->profile, metric->description));
		autofree char *mark = event_times_mark(&series->times);
		table_text(table, "caveat", mark);
		table_flag(table, "estimated", event_times_took_turns(&series->times));
		table_real(table, "running_percent", event_times_running_percent(&series->times));
		table_number(table, "unscaled_ns", series->times.ns[TIME_UNSCALED]);
		table_number(table, "throttled_ns", series->times.ns[TIME_THROTTLED]);
		table_flag(table, "sampled", series->is_sampled);
		table_close(table);
	}
	table_close(table);
}

void view_summary(const struct view *view, const struct query *query)
{
	cleanup(group_deinit) struct group causes;
	group_causes(&causes, query);
	cleanup(fields_free) field_vec fields = {0};
	list_fields(query, &fields);
	if (view->format == FORMAT_TEXT)
		return write_text(view, query, &fields, &causes.rows);
	struct table table;
	view_begin_table(view, query, "summary", &table);
	table_open_list(&table, "facts");
	vec_each (field, &fields) {
		table_open_object(&table, NULL);
		table_text(&table, "title", field->title);
		table_text(&table, "value", field->value);
		table_close(&table);
	}
	table_close(&table);
	static const char *const facts[] = {FACT_COMMAND, FACT_HOST, FACT_KERNEL, FACT_CPU};
	for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
		table_text(&table, facts[i], profile_fact(query->profile, facts[i]));
	const char *copy = profile_fact(query->profile, FACT_STACK_COPY);
	if (copy)
		table_number(&table, "stack_copy", strtoull(copy, NULL, 10));
	table_number(&table, "start_us", is_dated(query) ? query->times.first_us : 0);
	table_real(&table, "seconds", duration_s(query));
	table_number(&table, "samples", query_counter(query, COUNTER_SAMPLES));
	table_number(&table, "lost", lost_count(query));
	table_number(&table, "paused_ms", query_counter(query, COUNTER_PAUSED));
	table_number(&table, "late_cpu_ms", query_counter(query, COUNTER_LATE_CPU));
	table_number(&table, "throttled", query_counter(query, COUNTER_THROTTLED));
	table_number(&table, "by_frame_pointers", query_counter(query, COUNTER_GUESSED));
	table_number(&table, "skidded", query_counter(query, COUNTER_SKIDDED));
	table_number(&table, "invalid_address", query_counter(query, COUNTER_INVALID));
	table_number(&table, "malformed", query_counter(query, COUNTER_MALFORMED));
	uint64_t incomplete = 0;
	vec_each (row, &causes.rows)
		incomplete += (*row)->amounts->samples;
	table_number(&table, "incomplete", incomplete);
	table_open_list(&table, "incomplete_causes");
	vec_each (row, &causes.rows) {
		if (!(*row)->amounts
			     ->samples) // such as a new thread's wait to run, which is not counted
			continue;
		table_open_object(&table, NULL);
		table_number(&table, "samples", (*row)->amounts->samples);
		table_text(&table, "cause", cause_text(query, *row));
		table_text(&table, "symbol", culprit_text(query, *row));
		table_close(&table);
	}
	table_close(&table);
	write_event_rows(&table, query, false);
	write_event_rows(&table, query, true);
	table_end(&table);
}
