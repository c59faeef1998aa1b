// SPDX-License-Identifier: GPL-2.0-or-later
/* Every view and export, with the query that it formats. */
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

struct view_entry {
	const char *option;
	void (*write)(const struct view *view, const struct query *query);
	bool oprofile_layout; // has a column for each event, thread or CPU, and no room for notes
	struct query_options query;
	const char *lacking; // what a session has none of if the query's series is not there
	void (*compare)(const struct view *view, const struct query *query); // or NULL
};

extern const struct view_entry view_catalog[VIEW_KINDS];

// Whether the session has what the view is about. Any query of it will do.
bool view_applies(enum view_kind kind, const struct query *query);
