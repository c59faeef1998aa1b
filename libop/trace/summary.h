// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An outline of all that a running stream has counted, small enough to store every few seconds.
 * The heaviest few thousand slots are kept by instruction and in their contexts. The rest count by
 * function, and in the tree as [folded] under the last kept caller. So totals are exact by thread,
 * function and data object, as are the sums of the kept callers. The tally is cut down likewise.
 *
 * Making one changes nothing in the stream, so its final counts do not depend on when that was.
 */
#pragma once

#include "libop/trace/stream.h"

struct summary;

// Call it between steps. The stream must stay as it is until the summary has been stored.
struct summary *summary_create(struct oplens_stream *stream);
void summary_destroy(struct summary *summary);
// The caller holds the trace's lock.
void summary_store(const struct summary *summary, struct sink *sink);
