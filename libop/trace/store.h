// SPDX-License-Identifier: GPL-2.0-or-later
/* Writes what a stream has counted into the trace's session. */
#pragma once

#include "libop/trace/stream.h"

// Call it once, at the stream's end.
struct error *store_stream(struct oplens_stream *stream);
