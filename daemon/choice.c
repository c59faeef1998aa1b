// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/choice.h"

#include "libop/event/access.h"
#include "libop/event/hardware.h"
#include "libop/event/sampling.h"

// Switches come in bursts, which the rings should be large enough for.
enum { SWITCHES_A_SECOND = 8000 };

static void add_switch_event(struct collector *collector)
{
	cleanup(events_free) event_vec parsed = {0};
	struct error *error =
		collector->events.count == EVENT_LIMIT
			? error_new("no room")
			: events_parse(&collector->machine, "context-switches:1", true, &parsed);
	if (!error)
		error = event_prepare(&collector->machine, parsed.at, 0, &collector->notes);
	if (error) {
		strings_add(
			&collector->notes,
			"Waiting time is given by thread, without stacks: those need root, or 'sudo sysctl kernel.perf_event_paranoid=1'.");
		error_free(error);
		return;
	}
	parsed.at->at_switch = true;
	parsed.at->rate = SWITCHES_A_SECOND;
	vec_push(&collector->events, parsed.at[--parsed.count]);
}

static struct event *find_software_event(struct collector *collector, uint64_t config)
{
	vec_each (event, &collector->events)
		if (event->encodings.at->attr.type == PERF_TYPE_SOFTWARE &&
		    event->encodings.at->attr.config == config)
			return event;
	return NULL;
}

static struct error *decode_timer(struct collector *collector)
{
	if (!find_software_event(collector, PERF_COUNT_SW_CPU_CLOCK))
		TRY(events_parse(&collector->machine, "cpu-clock", true, &collector->events));
	find_software_event(collector, PERF_COUNT_SW_CPU_CLOCK)->decoded = true;
	return NULL;
}

// Without IBS or PEBS, the timer's samples are decoded, and page faults give addresses too.
static struct error *add_memory_events(struct collector *collector, unsigned least_latency)
{

	event_vec *events = &collector->events;
	if (least_latency || hardware_samples_memory(&collector->machine))
		return hardware_add_memory_events(&collector->machine, least_latency, events,
						  &collector->notes);
	TRY(decode_timer(collector));
	if (find_software_event(collector, PERF_COUNT_SW_PAGE_FAULTS))
		return NULL;
	TRY(events_parse(&collector->machine, "page-faults:127:0:0:1", true, events));
	struct event *faults = &events->at[events->count - 1];
	faults->secondary = true;

	faults->rate = (double)faults->count * DEFAULT_FREQUENCY_HZ / 4;
	return NULL;
}

struct error *choose_events(struct collector *collector, const struct collector_options *options)
{
	vec_each (list, &options->events)
		TRY(events_parse(&collector->machine, *list, true, &collector->events));
	if (options->memory)
		TRY(add_memory_events(collector, options->least_latency));
	else if (options->waste)
		TRY(decode_timer(collector));
	struct event *faults = find_software_event(collector, PERF_COUNT_SW_PAGE_FAULTS);
	if (options->memory && faults)
		faults->encodings.at->attr.sample_type |= PERF_SAMPLE_ADDR;
	if (options->memory && !options->feed)
		strings_add(
			&collector->notes,
			"Heap blocks count as unknown: they are told apart only in a command that 'operf --memory' starts.");
	if (!collector->events.count)
		events_add_default(&collector->machine, &collector->events);
	autovec id_vec cpus = {0};
	machine_online_cpus(&collector->machine, &cpus);
	struct target target = options->target;
	TRY(access_check(target.kind == TARGET_SYSTEM	 ? -1
			 : target.kind == TARGET_PROCESS ? target.pid
							 : 0,
			 (int)cpus.at[0]));
	vec_each (event, &collector->events) {
		TRY(event_prepare(&collector->machine, event, options->frequency_hz,
				  &collector->notes));
		for (const struct event *other = collector->events.at; other < event; other++)
			if (equal(other->name, event->name) && other->unit_mask == event->unit_mask)
				return error_new(
					"two of the events come to %s on this machine; leave one out",
					event->name);
	}
	if (options->off_cpu)
		add_switch_event(collector);
	return NULL;
}
