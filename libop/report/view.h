// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The views of a query. A view first works out its rows and totals, and then draws them as text,
 * or through table.h as CSV or JSON. The caller checks the stream for errors.
 *
 * Two kinds of sentence go with the figures, in text and JSON alike. A note is about the
 * recording, such as lost records, and holds for any view of the same events. A remark is a
 * view's own, and says how to read its figures.
 */
#pragma once

#include "libop/report/group.h"
#include "libop/report/originals.h"
#include "libop/report/table.h"
#include "libop/report/tree.h"

enum format { FORMAT_TEXT, FORMAT_CSV, FORMAT_JSON, FORMATS };

enum grouping {
	GROUP_LEVEL,
	GROUP_FUNCTION,
	GROUP_LINE,
	GROUP_CONTEXT,
	GROUP_INSTRUCTION,
	GROUP_OBJECT
};

struct view {
	enum grouping grouping; // of memory accesses, or of pairs
	FILE *out;
	const char *path;		    // of `out`; NULL for standard output
	const struct query *baseline;	    // what the query is compared with, or NULL
	const struct original_paths *paths; // for a view that shows code
	enum format format;
	struct sort_order order;
	double threshold; // percent
	bool threshold_given, by_time, no_source, inclusive, callgraph;
	char *const *arguments; // of the command, to the NULL
	const char *merged;	// what was given to --merge
	bool details, debug_info, show_address, accumulated, global_percent, no_header;
	unsigned lines, width; // of the screen that a tree should fit; width 0 if there is none
	string_vec notes;      // see view_notes
};

// OProfile's layouts.
void view_images(const struct view *view, const struct query *query);
void view_symbols(const struct view *view, const struct query *query);
void view_callgraph(const struct view *view, const struct query *query);

// These show the notes themselves.
void view_summary(const struct view *view, const struct query *query);
void view_tree(const struct view *view, const struct query *query);
void view_callers(const struct view *view, const struct query *query);

void view_memory(const struct view *view, const struct query *query);
void view_data(const struct view *view, const struct query *query);
void view_sharing(const struct view *view, const struct query *query);
void view_schedule(const struct view *view, const struct query *query);
void view_redundancy(const struct view *view, const struct query *query);
void view_reuse(const struct view *view, const struct query *query);
void view_imbalance(const struct view *view, const struct query *query);
// It needs two or more ranks, threads or the like.
struct error *imbalance_check(const struct view *view, const struct query *query);
void view_ibs(const struct view *view, const struct query *query);

// These compare the query with view->baseline, which shows the same events.
void view_symbol_changes(const struct view *view, const struct query *query);
void view_tree_changes(const struct view *view, const struct query *query);

// What a reader of any view must know: what was lost, damaged, cut short or left out.
// Adds those that bear on the query's events, and that the list does not have yet.
void view_notes(const struct query *query, string_vec *notes);
// Adds what narrows the samples, such as "tid:12" or "-i main"; nothing if all of them count.
void view_selection(const struct query *query, string_vec *words);

// For views.

// The CPU and the events, as OProfile begins its reports.
void view_write_header(const struct view *view, const struct query *query);
// An event and how much there was of it, on a line.
void view_write_total(const struct view *view, const struct query *query, size_t position);
// The same for both sides of a difference.
void view_write_sides(const struct view *view, const struct query *query, size_t position);
// "1.20% of cpu-clock (3 stacks)", for each event that has incomplete ones; or NULL.
char *view_incomplete(const struct query *query);
// Adds to a line that a series is estimated or throttled, if it is.
void view_write_mark(const struct view *view, const struct series *series);
// Whether memory accesses are from the timer or an exact run, and so have no level or latency.
bool view_lacks_levels(const struct query *query);
// "timer", "exact" or "hardware".
const char *view_memory_source(const struct query *query);
void view_write_notes(const struct view *view);
void view_write_remarks(const struct view *view, const string_vec *remarks);
// Begins CSV or JSON output with the view's name, its notes, and the selection with its totals.
void view_begin_table(const struct view *view, const struct query *query, const char *name,
		      struct table *table);
// The fields samples, weight and percent, with something before and after each name.
void table_amount(struct table *table, const char *prefix, const char *suffix, struct amount amount,
		  uint64_t total);
// Those fields, and the same for each column if there are several.
void view_table_amounts(struct table *table, const struct query *query,
			const struct amount *amounts);
// A share in OProfile's seven characters.
void view_percent(char text[16], double percent);
// A context on one line, innermost first, with as many callers as fit in `room` characters.
void view_put_context(const struct view *view, const name_vec *names, size_t room);
// How many of `count` rows a view shows by default: as text, about a screenful.
size_t view_rows(const struct view *view, size_t count, size_t lines_each);
// Says that rows were left out, if any were.
void view_write_omitted(const struct view *view, size_t shown, size_t count);
// Text that came from outside.
void view_put(const struct view *view, const char *text);
