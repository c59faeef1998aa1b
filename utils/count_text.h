// SPDX-License-Identifier: GPL-2.0-or-later
/* ocount's results, in OProfile's layouts. */
#pragma once

#include "daemon/count/meters.h"

struct count_text {
	FILE *out;
	const char *subject; // "the whole system"
	bool brief, by_place;
	uint64_t interval_ms; // 0 for one total
};

// Writes the meters' last gains as a block. Returns whether they were scaled.
bool count_text_write(const struct count_text *text, const struct meters *meters,
		      uint64_t elapsed_ns, uint64_t real_time_ns);
