// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/count/late_meters.h"

#include "daemon/rings/hotplug.h"

bool meters_want_cpu(const struct meters *meters, uint32_t cpu)
{
	return meters->scope == SCOPE_SYSTEM ||
	       (meters->scope == SCOPE_CPUS && ids_contain(&meters->places, cpu));
}

// The first of that CPU's meters, which are made if it is new.
static struct meter *meters_of_cpu(struct meters *meters, uint32_t cpu)
{
	size_t events = meters->events->count, place = 0;
	while (place < meters->places.count && meters->places.at[place] < cpu)
		place++;
	if (!ids_contain(&meters->places, cpu)) {
		size_t after = meters->places.count - place;
		vec_extend(&meters->places, meters->places.count + 1);
		vec_extend(&meters->all, meters->all.count + events);
		uint32_t *id = &meters->places.at[place];
		struct meter *first = &meters->all.at[place * events];
		memmove(id + 1, id, after * sizeof(*id));
		memmove(first + events, first, after * events * sizeof(*first));
		*id = cpu;
		memset(first, 0, events * sizeof(*first));
	}
	return &meters->all.at[place * events];
}

struct error *meters_add_cpu(struct meters *meters, uint32_t cpu)
{
	cleanup(meters_close) struct meters fresh;
	autostrings string_vec said_before = {0};
	TRY(meters_open(&fresh, meters->machine, meters->events, SCOPE_CPUS, &(id_vec){&cpu, 1, 1},
			&said_before));
	meters_enable(&fresh, true);
	struct meter *own = meters_of_cpu(meters, cpu);
	bool is_served = false;
	for (size_t event = 0; event < meters->events->count; event++) {
		// The kernel moves an event of a part that CPUs share to a CPU that stays.
		bool is_shared = meters->events->at[event].encodings.at->whole_cpu;
		is_served |= is_shared || fresh.all.at[event].counters.count;
		if (is_shared)
			continue;
		vec_each (counter, &fresh.all.at[event].counters)
			vec_push(&own[event].counters, *counter);
		fresh.all.at[event].counters.count = 0;
	}
	return is_served ? NULL : error_new(HOTPLUG_OTHER_KIND);
}
