// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/ibs_unit.h"

// The hardware too leaves the valid bit clear now and then, but not in this many samples in a row.
enum { RUN_THAT_IS_HIDDEN = 32, MOST_RUNS = 4096 };

struct known_shape {
	struct ibs_set events;
	uint32_t shape;
};

struct ibs_unit *ibs_unit_create(struct sink *sink, bool fetch, struct ibs_cpu cpu,
				 struct ibs_set asked, struct metric metric)
{
	struct ibs_unit *unit = xmalloc(sizeof(*unit));
	*unit = (struct ibs_unit){
		.sink = sink, .fetch = fetch, .cpu = cpu, .asked = asked, .metric = metric};
	if (metric.flags & METRIC_FILTERED)
		sink_note(
			sink,
			"The hardware kept only the IBS %s samples that passed its filter, so their counts and ratios say nothing of the rest.",
			fetch ? "fetch" : "op");
	intern_init(&unit->shapes, sizeof(struct known_shape), sizeof(struct ibs_set));
	return unit;
}

void ibs_unit_destroy(struct ibs_unit *unit)
{
	if (!unit)
		return;
	intern_deinit(&unit->shapes);
	map_free(&unit->cleared_runs);
	free(unit);
}

static uint32_t declare_event(struct ibs_unit *unit, enum ibs_event event, uint32_t features)
{
	const struct ibs_event_info *info = &ibs_events[event];
	struct metric metric = unit->metric;
	metric.flags &= ~METRIC_PRIMARY;
	metric.flags |= (ibs_set_has(&unit->asked, event) ? METRIC_PRIMARY : 0) |
			(features >> info->feature & 1 ? 0 : METRIC_UNAVAILABLE);
	return sink_metric(unit->sink, info->name, info->description, metric);
}

static void declare(struct ibs_unit *unit)
{
	unit->declared = true;
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++)
		if (ibs_is_fetch_event(event) == unit->fetch)
			unit->metrics[event] = declare_event(unit, event, unit->cpu.features);
}

static uint32_t shape_of(struct ibs_unit *unit, const struct ibs_set *events)
{
	struct known_shape *known = intern_row(&unit->shapes, intern_add(&unit->shapes, events));
	if (known->shape)
		return known->shape;
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++)
		if (ibs_set_has(events, event))
			known->shape = sink_shape(unit->sink, known->shape, unit->metrics[event],
						  ibs_events[event].amount);
	return known->shape;
}

static void watch_physical(struct ibs_unit *unit, uint32_t pid, enum ibs_physical physical)
{
	struct map *runs = &unit->cleared_runs;
	if (physical == IBS_PHYSICAL_VALID) {
		unit->any_valid = true;
		if (runs->count)
			map_remove(runs, pid);
	} else if (physical == IBS_PHYSICAL_CLEARED && !unit->is_hidden) {
		unit->any_cleared = true;
		map_add(runs, pid, 1);
		unit->is_hidden = map_get(runs, pid) == RUN_THAT_IS_HIDDEN;
		if (unit->is_hidden || runs->count > MOST_RUNS)
			map_free(runs);
	}
}

enum ibs_outcome ibs_unit_translate(struct ibs_unit *unit, const struct record *record,
				    struct ibs_sample *ret, uint32_t *shape)
{
	const struct sample *sample = &record->sample;
	struct ibs_fetch fetch = {0};
	struct ibs_op op = {0};
	if (unit->fetch ? !ibs_read_fetch(sample->raw, sample->raw_size, &fetch)
			: !ibs_read_op(sample->raw, sample->raw_size, &op))
		return IBS_MALFORMED;
	if (!unit->declared) {
		unit->cpu = ibs_cpu_describe(ibs_payload_caps(sample->raw, sample->raw_size),
					     unit->cpu.family, unit->cpu.model);
		declare(unit);
	}
	if (unit->fetch ? !ibs_translate_fetch(&unit->cpu, fetch, ret)
			: !ibs_translate_op(&unit->cpu, op, ret))
		return IBS_DROPPED;
	watch_physical(unit, record->pid, ret->physical);
	*shape = shape_of(unit, &ret->events);
	return IBS_TAKEN;
}

void ibs_unit_settle(struct ibs_unit *unit, bool last)
{
	if (!unit->declared && last)
		declare(unit);
	if (!unit->is_hidden && !(last && unit->any_cleared && !unit->any_valid))
		return;
	uint32_t features = ibs_features_without_physical(&unit->cpu);
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++)
		if (unit->metrics[event] &&
		    declare_event(unit, event, features) != unit->metrics[event])
			sink_note(
				unit->sink,
				"This kernel hides whether an address was translated in the samples of programs that run without privilege, so the IBS events that depend on it are unavailable. They need both the profiler and the program to run as root.");
}
