// SPDX-License-Identifier: GPL-2.0-or-later
/* The options that choose the analyses of a trace. The input of each is a struct analysis_options.
 */
#pragma once

#include "libop/analysis/analysis.h"
#include "utils/cli.h"

// For any trace: reuse, and the limit on contexts.
extern const struct argp trace_argp;
// For a program that runs: redundancy, and saving its trace.
extern const struct argp live_argp;

#define ANALYSIS_DEFAULTS                                                             \
	{                                                                             \
		.waste.tolerance = DEFAULT_TOLERANCE, .reuse_options = reuse_defaults \
	}

// Prints the notes that a trace has given its session.
void say_notes(const struct oplens_trace *trace);
