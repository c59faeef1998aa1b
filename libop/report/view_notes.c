// SPDX-License-Identifier: GPL-2.0-or-later
/* The notes of a report: what was lost, damaged, cut short or left out of the events it shows. */
#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/report/view.h"

// A session stores a note as a bare sentence. These beginnings say which metric one is about.
static const struct {
	const char *beginning, *metric;
} subjects[] = {
	{"Waiting time is given by thread", METRIC_OFF_CPU},
	{"Memory accesses are ", METRIC_ACCESSES},
	{"Stores are not sampled", METRIC_ACCESSES},
};

// The series that a stored note is about, or NULL if it is about the whole recording.
static const struct series *subject_of(const struct query *query, const char *note)
{
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		if (starts_with(note, subjects[i].beginning))
			return query_find(query, subjects[i].metric);
	vec_each (series, &query->series)
		if ((series->metric.flags & METRIC_PRIMARY) && starts_with(note, series->name) &&
		    note[strlen(series->name)] == ' ')
			return series;
	return NULL;
}

// Whether the query shows the series, or a metric that is worked out from it.
static bool rests_on(const struct query *query, const struct series *series)
{
	const struct profile *profile = query->profile;
	for (uint32_t first = 1; first < profile_count(profile, TABLE_SHAPE); first++) {
		if (!query_shown_position(query, profile_shape(profile, first)->metric))
			continue;
		for (uint32_t id = first; id; id = profile_shape(profile, id)->rest)
			if (profile_metric(profile, profile_shape(profile, id)->metric)->name ==
			    series->metric.name)
				return true;
	}
	for (size_t i = 0; i < query->shown.count; i++)
		if (query_shown(query, i)->metric.name == series->metric.name)
			return true;
	return false;
}

// An empty report has them all, since any may say why it is empty.
static void add_stored_notes(const struct query *query, string_vec *notes)
{
	bool has_all = !query->any || query->options.every_note ||
		       (query->options.every_sample && !query->selection->events.count);
	const char *note;
	for (uint32_t position = 0;
	     (note = profile_next_fact(query->profile, FACT_NOTE, &position));) {
		const struct series *subject = has_all ? NULL : subject_of(query, note);
		if (!subject || rests_on(query, subject))
			strings_add(notes, "%s", note);
	}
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

static void list_notes(const struct query *query, string_vec *notes)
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
	if (skidded && query_is_sampled(query))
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
	add_stored_notes(query, notes);
	note_missing_ranks(query->profile, notes);
	note_unreadable_images(query, notes);
}

void view_notes(const struct query *query, string_vec *notes)
{
	autostrings string_vec all = {0};
	list_notes(query, &all);
	vec_each (note, &all)
		if (!strings_contain(notes, *note))
			vec_push(notes, take(*note));
}
