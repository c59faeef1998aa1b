// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A stream's counts are stored when it ends. So that a run can be read meanwhile, and survives if
 * the profiler is killed, a live stream that goes on writes a *checkpoint* every few seconds: a
 * small part of the session with a summary of all its counts so far (see summary.h). Each replaces
 * the one before by a rename, and the stream's final counts replace the last. A finished session
 * thus holds no checkpoint, and at no moment is anything in the session twice.
 *
 * Only the stream's own thread calls these.
 */
#pragma once

#include "libop/trace/trace.h"

struct checkpoint {
	char *name, *draft_name; // in the session; readers pass over the second
	bool is_published;
	int fd;		       // of the one that is published, or -1
	uint64_t draft;	       // the symbolizer's submission that completes the draft, or 0
	uint64_t last_ns;      // when the last was made, or the stream first seen
	uint64_t cost_ns;      // of making that
	uint64_t instructions; // that the last one covers
};

void checkpoint_deinit(struct checkpoint *checkpoint);
// Call it between steps, at least a few times a second. It does not wait for names.
void checkpoint_tend(struct oplens_stream *stream, bool is_idle);
// Stores a stream that has ended, in place of its checkpoint if it has one.
struct error *checkpoint_supersede(struct oplens_stream *stream);
