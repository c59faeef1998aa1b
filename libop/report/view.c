// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/view.h"

#include <inttypes.h>

#include "libop/base/text.h"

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
	if (series->metric.flags & METRIC_BYTES)
		fprintf(view->out, ": %" PRIu64 " bytes", series->total.weight);
	else
		fprintf(view->out, ": %" PRIu64 "%s", series->total.samples,
			profile_fact(query->profile, FACT_EXACT) ? ", counted exactly"
								 : " samples");
	if (series->metric.flags & METRIC_NANOSECONDS)
		fprintf(view->out, ", %.2f s", (double)series->total.weight / 1e9);
	view_write_mark(view, series);
	fputs(series->metric.flags & METRIC_USER_ONLY ? ", user mode only\n" : "\n", view->out);
}

static void note_unreadable_images(const struct query *query, string_vec *notes)
{
	enum { MOST = 5 };
	const struct profile *profile = query->profile;
	size_t count = 0;
	for (uint32_t id = 1; id < profile_count(profile, TABLE_IMAGE); id++) {
		const struct image_row *image = profile_image(profile, id);
		if (image->problem && ++count <= MOST)
			strings_add(notes, "%s could not be read (%s), so its code has no names.",
				    profile_string(profile, image->path),
				    profile_string(profile, image->problem));
	}
	if (count > MOST)
		strings_add(notes, "%zu more images could not be read.", count - MOST);
}

static void note_missing_ranks(const struct profile *profile, string_vec *notes)
{
	const char *ranks = profile_fact(profile, FACT_RANKS);
	uint64_t expected = 0, found = 0;
	for (uint32_t position = 0; ranks && profile_next_fact(profile, FACT_RANK, &position);)
		found++;
	if (ranks && text_to_u64(ranks, &expected) && found < expected)
		strings_add(notes,
			    "Only %" PRIu64 " of the job's %" PRIu64 " ranks are in this session.",
			    found, expected);
}

static void note_pauses(const struct query *query, string_vec *notes)
{
	uint64_t paused_ms = query_counter(query, COUNTER_PAUSED),
		 unstored = query_counter(query, COUNTER_UNSTORED);
	if (!paused_ms)
		return;
	autofree char *length = paused_ms < 100
					? xstrdup("")
					: format_text(" for %.1f s", (double)paused_ms / 1e3),
		      *missing = unstored ? format_text("%" PRIu64 " samples", unstored)
					  : xstrdup("the samples");
	strings_add(
		notes,
		"Recording was paused%s, because the disk was full or the session could not grow; %s of that time are missing.",
		length, missing);
}

static void note_late_cpus(const struct query *query, string_vec *notes)
{
	uint64_t late_ms = query_counter(query, COUNTER_LATE_CPU), tenths = (late_ms + 99) / 100;
	if (late_ms)
		strings_add(notes, "CPUs that came on line went unsampled for up to %.1f s in all.",
			    (double)tenths / 10);
}

void view_notes(const struct query *query, string_vec *notes)
{
	uint64_t lost = query_counter(query, COUNTER_LOST),
		 throttled = query_counter(query, COUNTER_THROTTLED);
	uint64_t malformed = query_counter(query, COUNTER_MALFORMED);
	reader_list_losses(query->reader, notes);
	if (lost)
		strings_add(
			notes,
			"%" PRIu64
			" records (%.2f%%) were lost, because they came faster than they could be read. A lower rate or a higher 'ulimit -l' helps.",
			lost, percent_of(lost, lost + query_counter(query, COUNTER_SAMPLES)));
	note_pauses(query, notes);
	note_late_cpus(query, notes);
	event_times_explain(&query->event_times, notes);
	// Some sessions do not say which events it was.
	if (throttled && !query_find(query, event_time_names[TIME_THROTTLED]))
		strings_add(
			notes,
			"The kernel throttled sampling %" PRIu64
			" times, so totals are too low, and busy moments have too few samples. A lower rate helps.",
			throttled);
	uint64_t skidded = query_counter(query, COUNTER_SKIDDED);
	if (skidded)
		strings_add(
			notes,
			"In %.1f%% of samples the program had moved on when its stack was copied. The callers above [skid] are of that later moment.",
			percent_of(skidded, query_counter(query, COUNTER_SAMPLES)));
	uint64_t guessed = query_counter(query, COUNTER_GUESSED);
	if (guessed * 100 > query_counter(query, COUNTER_SAMPLES))
		strings_add(
			notes,
			"%.0f%% of stacks rest on frame pointers, which can pass over a caller.",
			percent_of(guessed, query_counter(query, COUNTER_SAMPLES)));
	for (size_t i = 0; i < query->shown.count; i++)
		if (query_shown(query, i)->mixed)
			strings_add(
				notes,
				"%s was recorded at several rates or in several modes. Shares allow for the rates; counts of samples do not.",
				query_shown(query, i)->name);
	uint64_t folded = query_counter(query, COUNTER_FOLDED);
	if (folded && query->options.perspective != FLAT)
		strings_add(
			notes,
			"There were too many contexts to keep: %.0f%% of instructions are %s. Totals are exact; 'operf --contexts=N' keeps more.",
			percent_of(folded, query_counter(query, COUNTER_SAMPLES)),
			query->options.perspective == TOP_DOWN
				? "summed for their callers, as " FOLDED_LABEL
				: "known with one caller only");
	if (malformed)
		strings_add(notes, "%" PRIu64 " malformed records were left out.", malformed);
	const char *note;
	for (uint32_t position = 0;
	     (note = profile_next_fact(query->profile, FACT_NOTE, &position));)
		strings_add(notes, "%s", note);
	note_missing_ranks(query->profile, notes);
	note_unreadable_images(query, notes);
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

static bool is_estimated(const struct query *query)
{
	vec_each (times, &query->event_times)
		if (event_times_took_turns(times))
			return true;
	return false;
}

void view_begin_table(const struct view *view, const struct query *query, const char *name,
		      struct table *table)
{
	table_begin(table, view->out, view->format == FORMAT_JSON);
	table_text(table, "view", name);
	table_text(table, "event", query->shown.count ? query_shown(query, 0)->name : NULL);
	table_flag(table, "estimated", is_estimated(query));
	table_texts(table, "notes", (const char *const *)view->notes.at, view->notes.count);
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
