// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A query's weights in more detail than its cells keep: by task, and by pair of contexts. The
 * entries are read once more, so the query itself needs only its totals.
 */
#pragma once

#include "libop/report/query.h"

struct cost {
	struct cost_key {
		uint32_t owner; // means whatever the exporter likes
		uint32_t node, earlier;
		uint32_t unused;
	} key;
	uint64_t weights[]; // by event that is shown; not all are 0
};

typedef struct cost_key (*cost_key_fn)(void *context, const struct entry *entry);

// Initialises the table, and fills it with rows of struct cost from id 1.
void costs_gather(struct intern *costs, const struct query *query, cost_key_fn key_of,
		  void *context);
