// SPDX-License-Identifier: GPL-2.0-or-later
/* A query's costs by source file and line. All comes from the session: no binary is read. */
#pragma once

#include "libop/base/map.h"
#include "libop/report/group.h"

enum mark_kind {
	MARK_OWN,      // the file's lines together
	MARK_THROUGH,  // the same, with all that was inlined in them
	MARK_LINE,     // code of that line; line 0 if the line is unknown
	MARK_FUNCTION, // a function that is declared there, with all that was inlined in it
	MARK_INLINED,  // the inlined copies of such a function
	MARK_CALL,     // a function that is inlined by a call there
};

struct mark {
	struct mark_key {
		uint32_t file, line, kind;
		uint32_t name; // of the function
	} key;
	uint32_t function;
	uint32_t last_frame; // that was added, so that recursion counts once
	struct amount amounts[];
};

struct marked_file {
	const char *path; // without "." and ".." where those can be dropped
	id_vec spellings; // the profile's strings that come to that path
	const struct mark *own, *through;
	VEC(const struct mark *) marks; // the others: by line, kind and cost
};

struct marks {
	const struct query *query;
	bool skips_system; // what is inlined from system headers counts for the line that calls it
	struct intern table;
	struct strtab paths;
	struct map file_of_string;
	VEC(struct marked_file) files; // the costliest first
	struct group unplaced;	       // by image: what has no source file
};

void marks_init(struct marks *marks, const struct query *query, bool skips_system);
void marks_deinit(struct marks *marks);
