// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The call graph of symbols, for -c and gprof. An arc is a caller and a callee. It counts each
 * sample whose stack held that pair once, however often recursion repeats it there.
 */
#pragma once

#include "libop/report/group.h"

struct arcs {
	struct group symbols; // with their own amounts; those that only call are there too
	struct group arcs; // in a key, `function` is the caller's and `frame` the callee's function
};

void arcs_build(struct arcs *arcs, const struct query *query);
void arcs_deinit(struct arcs *arcs);
// The key of a function in `symbols`.
struct row_key arcs_symbol(const struct query *query, uint32_t application, uint32_t function);
