// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The catalog of views. Each has one entry, which declares its option, the other options and the
 * formats that it takes, the query that it draws, and what it needs of a session. opreport, its
 * --help and the HTML page go by these entries, so a new view needs no code in them.
 */
#pragma once
#include "libop/report/view.h"

enum view_kind {
	VIEW_IMAGES,
	VIEW_SYMBOLS,
	VIEW_CALLGRAPH,
	VIEW_SUMMARY,
	VIEW_TREE,
	VIEW_CALLERS,
	VIEW_MEMORY,
	VIEW_DATA,
	VIEW_SHARING,
	VIEW_IBS,
	VIEW_SCHEDULE,
	VIEW_REDUNDANCY,
	VIEW_REUSE,
	VIEW_IMBALANCE,
	VIEW_KINDS
};

// What the argument of a view's option chooses, if it has one.
enum view_argument {
	CHOOSES_NOTHING,
	CHOOSES_GROUPING,  // of enum grouping, counting from the entry's first_grouping
	CHOOSES_VIEW,	   // this view, or the next in the catalog
	CHOOSES_INCLUSIVE, // self or total cost
};

// Options that not every view takes.
enum view_takes {
	TAKES_SYMBOLS = 1 << 0,	       // -i, -e, -w, -g, -a and '-s vma'
	TAKES_SEPARATE = 1 << 1,       // --separate
	TAKES_GLOBAL_PERCENT = 1 << 2, // -%; any view with -d takes it
	TAKES_DETAILS = 1 << 3,	       // -d
	TAKES_SORT_TIME = 1 << 4,      // --sort=time
	TAKES_ANY_EVENT = 1 << 5,      // event: may name another than the query's series
};

// Every view has text, CSV and JSON, and those in OProfile's layout have XML. Other formats hold:
enum view_export { EXPORTS_NOTHING, EXPORTS_STACKS, EXPORTS_STACKS_BY_OBJECT };

struct view_entry {
	const char *option; // as messages name it
	char short_option;
	const char *help; // NULL if it has no option of its own
	enum view_argument chooses;
	const char *argument, *choices; // its name in --help, and its values
	enum grouping first_grouping;
	unsigned takes;

	void (*write)(const struct view *view, const struct query *query);
	void (*compare)(const struct view *view, const struct query *query); // or NULL
	enum view_export exports;
	bool oprofile_layout; // has a column for each event, thread or CPU, and no room for notes
	bool one_event;	      // has room only for the first of the events that are shown

	struct query_options query;
	bool kernel_by_application; // even if the session was recorded with the kernel merged

	// Whether the session has what it is about. By default, whether it has the query's series.
	bool (*applies)(const struct query *query);
	const char *lacking; // what the session has none of otherwise, and the remedy
	// Whether it has something to say without a sample. By default it has not.
	bool (*explains_empty)(const struct query *query);
	struct error *(*check)(const struct view *view, const struct query *query); // or NULL
};

extern const struct view_entry view_catalog[VIEW_KINDS];

// Whether the session has what the view is about. Any query of it will do.
bool view_applies(enum view_kind kind, const struct query *query);
// Whether the view's own query gave it anything to show.
bool view_has_content(enum view_kind kind, const struct query *query);
// Why the view cannot show what its query gave, or NULL.
struct error *view_check(enum view_kind kind, const struct view *view, const struct query *query);
