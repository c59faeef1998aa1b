// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The query layer. A query reads a session's entries once, keeps those that the selection allows,
 * and sums them into cells: one for each calling context and column. A column is a series (one
 * event, from however many runs), or one thread's, CPU's or rank's part of it. Views group the
 * cells into rows (group.h) or trees (tree.h). What holds for a whole series is worked out here
 * and nowhere else: its total, whether it is sampled or measured, and how much of it has
 * incomplete stacks.
 */
#pragma once

#include "libop/profile/event_times.h"
#include "libop/report/filter.h"

struct amount {
	uint64_t samples;
	uint64_t weight; // the sum of their periods, by which shares go
};

static inline void amounts_add(struct amount *to, const struct amount *from, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		to[i].samples += from[i].samples;
		to[i].weight += from[i].weight;
	}
}

static inline double percent_of(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

// A percentage as a key to sort by. It is bounded, since a damaged weight can make a sum wrap.
static inline uint64_t percent_key(double percent)
{
	return percent > 0 ? (uint64_t)(MIN(percent, 1e9) * 1e9) : 0;
}

// The metrics of one name and unit mask, from however many runs.
struct series {
	const char *name;
	struct metric metric;	  // of the first of them
	bool mixed;		  // they differ in rate or mode
	struct amount total;	  // of the entries that pass the filter
	struct event_times times; // of the events behind it, in all tasks and on all CPUs
	// Otherwise it is measured: every occurrence was counted or timed, and chance has no part.
	bool is_sampled;
	double squares; // the sum of the squares of its samples' weights, if it is shown
	// The part whose stacks do not reach their roots. Its `samples` counts those stacks.
	struct amount incomplete;
};

/*
 * The variance that sampling gives to each unit of a shown series' weight; 0 if it is measured.
 * With samples of one weight it is that weight. Uneven ones, such as latencies, raise it.
 */
static inline double series_dispersion(const struct series *series)
{
	return series->is_sampled ? series->squares / (double)MAX(series->total.weight, 1) : 0;
}

static inline double series_incomplete_percent(const struct series *series)
{
	return percent_of(series->incomplete.weight, series->total.weight);
}

// Events for each sample. Sampled by frequency, that is whatever the kernel made it on average.
static inline uint64_t series_period(const struct series *series)
{
	return series->metric.count ? series->metric.count
				    : series->total.weight / MAX(series->total.samples, 1);
}

enum axis { AXIS_NONE, AXIS_PROCESS, AXIS_THREAD, AXIS_CPU, AXIS_OBJECT, AXIS_RANK, AXIS_HOST };

struct column_of {
	uint32_t series; // its position among those shown
	uint32_t group;	 // the process, thread, CPU, data object, rank or host
};

struct query_column {
	struct column_of of;
	struct amount total;
};

struct cell {
	struct cell_key {
		uint32_t node, application, process_name;
		struct column_of of;
	} key;
	uint32_t column;
	struct amount amount;
};

// What a view needs most, where an exact run could not keep both every address and every caller.
enum perspective { FLAT, TOP_DOWN, BOTTOM_UP };

struct query_options {
	enum perspective perspective;
	enum axis axis;
	bool merge_unit_masks, merge_applications;
	bool whole_stacks; // a symbol that is included may be anywhere in a sample's stack
	bool merge_kernel; // samples in the kernel belong to no application
	// Unless the selection names events, those that were asked for are shown; or else:
	const char *series; // this one
	bool every_sample;  // or each sample and each wait once, in the first column
	bool every_note;    // also those about events that are not shown
	bool totals_only;   // no cells
};

struct query {
	struct scan *scan;
	struct reader *reader;
	const struct selection *selection;
	struct profile *profile;
	struct labels *labels;
	struct data_objects *data_objects;
	struct query_options options;
	VEC(struct series) series;   // all there are, counters too
	event_times_vec event_times; // of the events that bear on the selection
	id_vec shown;		     // positions in `series`
	VEC(struct query_column) columns;
	struct intern cells; // from id 1
	struct time_range times;
	bool any;	  // entry passed the filter and counts in what is shown
	uint64_t samples; // of the entries that pass the filter
};

// On failure the caller still calls query_deinit.
struct error *query_run(struct query *query, struct reader *reader, struct labels *labels,
			const struct selection *selection, struct query_options options);
void query_deinit(struct query *query);

typedef void (*entry_fn)(void *context, const struct entry *entry);

// Reads the entries that count in what is shown once more, for a view that needs more than cells.
void query_visit(const struct query *query, entry_fn visit, void *context);

// The same for the entries of a metric that need not be shown.
void query_visit_series(const struct query *query, const char *name, entry_fn visit, void *context);

// And for all that the selection allows, in any metric unless it names some, with the counters.
void query_visit_all(const struct query *query, entry_fn visit, void *context);

// Whether that covers the metric.
bool query_keeps_metric(const struct query *query, uint32_t metric);

static inline const struct series *query_shown(const struct query *query, size_t position)
{
	return &query->series.at[query->shown.at[position]];
}

static inline const struct cell *query_cell(const struct query *query, uint32_t id)
{
	return intern_row(&query->cells, id);
}

// A metric's position among the series that are shown, plus 1; or 0.
uint32_t query_shown_position(const struct query *query, uint32_t metric);
// An entry's place on the axis.
uint32_t query_group_of(const struct query *query, const struct entry *entry);
// Whether the selection's lists of symbols let a function be shown.
bool query_allows_function(const struct query *query, uint32_t function);
// The series of that name, or NULL.
const struct series *query_find(const struct query *query, const char *name);
// False if all that it shows is measured.
bool query_is_sampled(const struct query *query);
// The total of a counter, whatever the selection.
uint64_t query_counter(const struct query *query, const char *name);
// "NAME:COUNT", "tid:12" and the like.
char *query_column_label(const struct query *query, size_t column);
char *query_group_label(const struct query *query, uint32_t group);
