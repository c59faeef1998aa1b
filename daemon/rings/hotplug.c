// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/hotplug.h"

#include "libop/base/clock.h"
#include "libop/event/pmu.h"

static void find_arrivals(struct hotplug *hotplug, id_vec *arrivals)
{
	autovec id_vec online = {0};
	hotplug->looked_ns = monotonic_ns();
	machine_online_cpus(hotplug->machine, &online);
	vec_each (cpu, &online) {
		uint64_t incarnation =
			hotplug->sees_returns ? machine_cpu_incarnation(hotplug->machine, *cpu) : 0;
		if (map_put(&hotplug->served, *cpu, incarnation + 1) != incarnation + 1)
			vec_push(arrivals, *cpu);
	}
}

void hotplug_init(struct hotplug *hotplug, const struct machine *machine, bool sees_returns)
{
	*hotplug = (struct hotplug){.machine = machine, .sees_returns = sees_returns};
	autovec id_vec first = {0};
	find_arrivals(hotplug, &first);
}

void hotplug_deinit(struct hotplug *hotplug)
{
	map_free(&hotplug->served);
	map_free(&hotplug->failures);
}

// A PMU lists only the CPUs that are on line, so an encoding knows only those of the start.
static void add_to_encoding(const struct machine *machine, uint32_t cpu, struct encoding *encoding)
{
	if (!encoding->core_pmu || !encoding->cpus.count || ids_contain(&encoding->cpus, cpu))
		return;
	autovec id_vec kind = {0};
	pmu_cpus(machine, encoding->core_pmu, &kind);
	if (ids_contain(&kind, cpu))
		vec_push(&encoding->cpus, cpu);
}

uint64_t hotplug_look(struct hotplug *hotplug, event_vec *events, id_vec *arrivals)
{
	uint64_t before_ns = hotplug->looked_ns;
	find_arrivals(hotplug, arrivals);
	vec_each (cpu, arrivals)
		vec_each (event, events)
			vec_each (encoding, &event->encodings)
				add_to_encoding(hotplug->machine, *cpu, encoding);
	return (hotplug->looked_ns - before_ns) / NS_PER_MS + 1;
}

bool hotplug_put_back(struct hotplug *hotplug, uint32_t cpu)
{
	map_remove(&hotplug->served, cpu);
	map_add(&hotplug->failures, cpu, 1);
	return map_get(&hotplug->failures, cpu) == 2;
}
