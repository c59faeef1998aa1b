// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What opreport, opannotate, oparchive and opgprof share. A reading holds the options that say
 * where a session is and which of its samples count, and then the opened session itself. For a
 * difference the command line is parsed twice, into one reading for each side.
 */
#pragma once

#include "libop/report/view.h"
#include "utils/cli.h"

struct reading {
	// In "COMMON { A } { B }", it is of COMMON and one of the two.
	enum { TAKES_NO_BRACES, TAKES_FIRST, TAKES_SECOND } side;
	unsigned braces;       // how many there were
	string_vec own;	       // the words in its braces
	char *archived;	       // the session directory in an archive
	const char *directory; // NULL to look in the usual places
	struct original_paths paths;
	struct selection selection;
	struct reader reader;
	struct labels labels;
	bool is_quiet, verbose, ends_by_time_of_day;
};

// The options for sessions, times and binaries, and the specification. Its input is a
// reading.
extern const struct argp reading_argp;

// While parsing: whether this is within the braces of the other profile.
static inline bool reading_is_of_other_side(const struct reading *reading)
{
	return reading->braces % 2 && (reading->braces == 1) != (reading->side == TAKES_FIRST);
}

void reading_init(struct reading *reading);
void reading_deinit(struct reading *reading);
// Settles `directory`, as reading_open does before it reads.
struct error *reading_locate(struct reading *reading);
struct error *reading_open(struct reading *reading);
// Settles with whose rights the paths in the reader's sessions are opened, as reading_open does.
void reading_settle_rights(struct reading *reading, const struct reader *reader);
// Why a query has no samples.
struct error *reading_explain_empty(const struct query *query);
// Adds a comma-separated list of symbols, whose parameter lists may hold commas too.
void reading_add_symbols(string_vec *symbols, const char *list);
