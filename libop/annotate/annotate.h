// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's costs beside the source lines or instructions that had them, in OProfile's layout. The
 * query's perspective is FLAT, and its applications are merged.
 */
#pragma once

#include "libop/arch/text.h"
#include "libop/report/view.h"

struct annotation {
	struct view view; // for its stream, paths and threshold
	const char *command_line;
	bool colour;
	bool charges_calls; // the query has been through annotate_charge_calls
	// Of source alone.
	uint32_t context;      // lines around those with costs, plus 1; 0 for all
	const char *directory; // gets a file for each source, unless NULL
	string_vec included_files, excluded_files; // globs
	// Of assembly.
	enum syntax syntax;
	bool with_source, with_positions, with_bytes;
};

/*
 * Moves the costs of libraries, system headers and the kernel to the application's own innermost
 * frame, in stacks that reach one. It takes a query whose applications are apart, and merges them.
 */
void annotate_charge_calls(struct query *query);

// A frame's innermost location outside system headers, or 0.
uint32_t annotate_own_location(const struct profile *profile, uint32_t frame);

// Both add a warning for what they cannot show or vouch for, and fail if there is nothing to show.
struct error *annotate_source(const struct annotation *annotation, const struct query *query,
			      string_vec *warnings);
struct error *annotate_assembly(const struct annotation *annotation, const struct query *query,
				string_vec *warnings);
