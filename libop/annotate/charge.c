// SPDX-License-Identifier: GPL-2.0-or-later
/* Costs outside the program, moved to the calls that led to them. */
#include "libop/annotate/annotate.h"

void annotate_charge_calls(struct query *query)
{
	const struct profile *profile = query->profile;
	for (uint32_t id = 1; id < query->cells.count; id++) {
		// Once a query has run, its cells are only ever walked, so their keys may change.
		struct cell_key *key = intern_row(&query->cells, id);
		uint32_t node = key->node;
		while (node && profile_frame(profile, profile_node(profile, node)->frame)->image !=
				       key->application)
			node = profile_node(profile, node)->parent;
		key->node = node ? node : key->node;
		key->application = 0;
	}
}
