// SPDX-License-Identifier: GPL-2.0-or-later
/* One run of ocount, from opening its events to its last block of results. */
#pragma once

#include "utils/count_text.h"

struct count_plan {
	enum scope scope;
	id_vec ids; // see meters_open
	char **command;
	bool verbose;
	string_vec events; // lists of specifications; none for the default
	struct count_text text;
	const char *output;	 // NULL for standard output
	uint64_t most_intervals; // 0 for no limit
};

// Returns ocount's exit status.
int count_run(const struct count_plan *plan);
