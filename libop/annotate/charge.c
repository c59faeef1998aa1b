// SPDX-License-Identifier: GPL-2.0-or-later
/* Costs outside the program, moved to the calls that led to them. */
#include "libop/annotate/annotate.h"

uint32_t annotate_own_location(const struct profile *profile, uint32_t frame)
{
	uint32_t id = profile_frame_location(profile, frame);
	while (id && is_system_source(profile_string(profile, profile_location(profile, id)->file)))
		id = profile_location(profile, id)->caller;
	return id;
}

void annotate_charge_calls(struct query *query)
{
	const struct profile *profile = query->profile;
	for (uint32_t id = 1; id < query->cells.count; id++) {
		// Once a query has run, its cells are only ever walked, so their keys may change.
		struct cell_key *key = intern_row(&query->cells, id);
		uint32_t node = key->node, innermost = 0;
		for (; node; node = profile_node(profile, node)->parent) {
			uint32_t frame = profile_node(profile, node)->frame;
			if (profile_frame(profile, frame)->image != key->application)
				continue;
			innermost = innermost ? innermost : node;
			if (annotate_own_location(profile, frame))
				break;
		}
		key->node = node ? node : innermost ? innermost : key->node;
		key->application = 0;
	}
}
