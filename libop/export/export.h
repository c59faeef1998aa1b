// SPDX-License-Identifier: GPL-2.0-or-later
/* Whole profiles, in the formats of other tools. The caller checks view->out for errors. */
#pragma once
#include "libop/report/view.h"

struct exporter {
	struct error *(*write)(const struct view *view, const struct query *query);
	struct query_options query;
	bool has_columns;  // is another form of -l, -d and -c, and takes their queries
	bool is_binary;	   // and so is not written to a terminal
	bool is_directory; // writes files in view->path, and nothing to view->out
	bool one_event;	   // holds the first of the events that are shown
	bool compares;	   // takes view->baseline
};

extern const struct exporter export_folded, export_xml, export_html, export_pprof, export_callgrind,
	export_speedscope, export_dot, export_hpcrun;
