// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/costs.h"

struct gathering {
	struct intern *costs;
	const struct profile *profile;
	id_vec positions; // by metric: that of its event among those shown plus 1, or 0
	cost_key_fn key_of;
	void *context;
};

static void add_entry(void *context, const struct entry *entry)
{
	struct gathering *gathering = context;
	struct cost *cost = NULL;
	for (uint32_t id = entry->shape; id; id = profile_shape(gathering->profile, id)->rest) {
		const struct shape *shape = profile_shape(gathering->profile, id);
		uint32_t position = gathering->positions.at[shape->metric];
		uint64_t weight =
			entry->weight * (shape->slot ? entry->values[shape->slot - 1] : 1);
		if (!position || !weight)
			continue;
		if (!cost) {
			struct cost_key key = gathering->key_of(gathering->context, entry);
			cost = intern_row(gathering->costs, intern_add(gathering->costs, &key));
		}
		cost->weights[position - 1] += weight;
	}
}

void costs_gather(struct intern *costs, const struct query *query, cost_key_fn key_of,
		  void *context)
{
	struct gathering gathering = {costs, query->profile, .key_of = key_of, .context = context};
	intern_init(costs, sizeof(struct cost) + query->shown.count * sizeof(uint64_t),
		    sizeof(struct cost_key));
	for (uint32_t id = 0; id < profile_count(query->profile, TABLE_METRIC); id++)
		vec_push(&gathering.positions, query_shown_position(query, id));
	query_visit(query, add_entry, &gathering);
	vec_free(&gathering.positions);
}
