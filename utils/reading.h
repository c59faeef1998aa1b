// SPDX-License-Identifier: GPL-2.0-or-later
/* What the commands that read a session share: its options, and opening it. */
#pragma once

#include "libop/report/view.h"
#include "utils/cli.h"

struct reading {
	const char *directory; // NULL to look in the usual places
	struct original_paths paths;
	struct selection selection;
	struct reader reader;
	struct labels labels;
	bool verbose, ends_by_time_of_day;
};

// The options for sessions, times and binaries, and the specification. Its input is a
// reading.
extern const struct argp reading_argp;

void reading_init(struct reading *reading);
void reading_deinit(struct reading *reading);
struct error *reading_open(struct reading *reading);
// Why a query has no samples.
struct error *reading_explain_empty(const struct query *query);
// Adds a comma-separated list of symbols, whose parameter lists may hold commas too.
void reading_add_symbols(string_vec *symbols, const char *list);
