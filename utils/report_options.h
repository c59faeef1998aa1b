// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * opreport's command line. Parsing settles it to one view of the catalog and, for another tool's
 * format, an exporter; options that the view does not take are refused before a session is read.
 */
#pragma once

#include "libop/export/export.h"
#include "libop/report/catalog.h"
#include "utils/reading.h"

enum merge {
	MERGE_CPU = 1,
	MERGE_TID = 2,
	MERGE_TGID = 4,
	MERGE_UNIT_MASK = 8,
	MERGE_LIB = 16,
	MERGE_ALL = 32
};

struct report_options {
	const struct exporter *exporter; // NULL for a view
	const char *format;
	struct reading reading;
	struct view view;
	enum view_kind kind;
	unsigned merge;
	enum axis axis;
	bool memory;
	bool exports_data; // as --data does, an export weighs by latency where there is any
};

// Exits if the command line is wrong. In a difference, `side` says which profile they are for.
void report_options_parse(struct report_options *options, int argc, char **argv, int side);
void report_options_deinit(struct report_options *options);
