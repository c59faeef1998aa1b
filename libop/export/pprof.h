// SPDX-License-Identifier: GPL-2.0-or-later
/* pprof's format: protocol buffers in gzip. export_pprof.query has the options for its query. */
#pragma once

#include "libop/export/export.h"

// Fills an empty vector with a file that is said to cover `times`, and has the notes as comments.
void pprof_encode(const struct query *query, struct time_range times, const string_vec *notes,
		  byte_vec *ret);
