// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/choice.h"

#include "libop/event/access.h"
#include "libop/event/memory_events.h"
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

// Appends an event that an option implies, ready to be opened.
static struct error *add_implied(struct collector *collector, const char *spec,
				 uint32_t frequency_hz)
{
	event_vec *events = &collector->events;
	TRY(events_parse(&collector->machine, spec, true, events));
	return event_prepare(&collector->machine, &events->at[events->count - 1], frequency_hz,
			     &collector->notes);
}

static struct error *decode_timer(struct collector *collector, uint32_t frequency_hz)
{
	if (!find_software_event(collector, PERF_COUNT_SW_CPU_CLOCK))
		TRY(add_implied(collector, "cpu-clock", frequency_hz));
	find_software_event(collector, PERF_COUNT_SW_CPU_CLOCK)->decoded = true;
	return NULL;
}

// Without IBS or PEBS, the timer's samples are decoded, and page faults give addresses too.
static struct error *add_memory_events(struct collector *collector,
				       const struct collector_options *options)
{
	struct memory_request request = {.least_latency = options->least_latency,
					 .frequency_hz = options->frequency_hz};
	bool by_hardware;
	TRY(memory_events_add(&collector->machine, request, &collector->events, &collector->notes,
			      &by_hardware));
	if (by_hardware)
		return NULL;
	TRY(decode_timer(collector, options->frequency_hz));
	if (find_software_event(collector, PERF_COUNT_SW_PAGE_FAULTS))
		return NULL;
	TRY(add_implied(collector, "page-faults:127:0:0:1", 0));
	struct event *faults = find_software_event(collector, PERF_COUNT_SW_PAGE_FAULTS);
	faults->secondary = true;
	faults->rate = (double)faults->count * DEFAULT_FREQUENCY_HZ / 4;
	return NULL;
}

static struct error *check_target(const struct machine *machine, struct target target)
{
	autovec id_vec cpus = {0};
	machine_online_cpus(machine, &cpus);
	return access_check(target.kind == TARGET_SYSTEM    ? -1
			    : target.kind == TARGET_PROCESS ? target.pid
							    : 0,
			    (int)cpus.at[0]);
}

// An event that was named is had or is an error; it is never traded for another source.
static struct error *add_named(struct collector *collector, const struct collector_options *options)
{
	vec_each (list, &options->events)
		TRY(events_parse(&collector->machine, *list, true, &collector->events));
	if (!collector->events.count && !options->memory && !options->waste)
		events_add_default(&collector->machine, &collector->events);
	TRY(check_target(&collector->machine, options->target));
	vec_each (event, &collector->events) {
		TRY(event_prepare(&collector->machine, event, options->frequency_hz,
				  &collector->notes));
		for (const struct event *other = collector->events.at; other < event; other++)
			if (equal(other->name, event->name) && other->unit_mask == event->unit_mask)
				return error_new(
					"two of the events come to %s on this machine; leave one out",
					event->name);
	}
	return NULL;
}

struct error *choose_events(struct collector *collector, const struct collector_options *options)
{
	TRY(add_named(collector, options));
	if (options->memory)
		TRY(add_memory_events(collector, options));
	else if (options->waste)
		TRY(decode_timer(collector, options->frequency_hz));
	struct event *faults = find_software_event(collector, PERF_COUNT_SW_PAGE_FAULTS);
	if (options->memory && faults)
		faults->encodings.at->attr.sample_type |= PERF_SAMPLE_ADDR;
	if (options->memory && !options->feed)
		strings_add(
			&collector->notes,
			"Heap blocks count as unknown: they are told apart only in a command that 'operf --memory' starts.");
	if (options->off_cpu)
		add_switch_event(collector);
	return NULL;
}
