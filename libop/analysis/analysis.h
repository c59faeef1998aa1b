// SPDX-License-Identifier: GPL-2.0-or-later
/* Runs the chosen analyses over every stream of a trace. Contexts are counted in any case. */
#pragma once

#include "libop/analysis/census.h"
#include "libop/analysis/reuse.h"
#include "libop/attribute/waste.h"
#include "libop/trace/verdict.h"

struct analysis_options {
	bool memory, reuse, census;
	struct waste_options waste;
	struct reuse_options reuse_options;
	const char *save_directory;
	size_t context_limit; // 0 for the default
};

// What a live trace must hold for them.
unsigned analysis_wants(const struct analysis_options *options);
// Fails if the session is added to, and has results that theirs cannot be summed with.
struct error *analysis_check_session(const struct session *session,
				     const struct analysis_options *options, bool sampled);
// Reads the trace, and commits its session.
struct error *analysis_run(struct oplens_trace *trace, const struct analysis_options *options);
