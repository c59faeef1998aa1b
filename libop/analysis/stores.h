// SPDX-License-Identifier: GPL-2.0-or-later
/* Silent and dead stores in one stream. */
#pragma once

#include "libop/attribute/waste.h"
#include "libop/trace/verdict.h"

struct stores;

// Borrows all three.
struct stores *stores_create(struct oplens_stream *stream, const struct waste_options *options,
			     const struct waste_shapes *shapes);
void stores_destroy(struct stores *stores);
void stores_take(struct stores *stores, const struct oplens_step *step);
