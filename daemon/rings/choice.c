// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/choice.h"

#include "libop/event/access.h"
#include "libop/event/memory_events.h"
#include "libop/event/sampling.h"

// Switches come in bursts, which the rings should be large enough for.
enum { SWITCHES_A_SECOND = 8000 };

static void add_switch_event(struct choice *choice)
{
	cleanup(events_free) event_vec parsed = {0};
	struct error *error =
		choice->events.count == EVENT_LIMIT
			? error_new("no room")
			: events_parse(&choice->machine, "context-switches:1", true, &parsed);
	if (!error)
		error = event_prepare(&choice->machine, parsed.at, 0, choice->notes);
	if (error) {
		strings_add(
			choice->notes,
			"Waiting time is given by thread, without stacks: those need root, or 'sudo sysctl kernel.perf_event_paranoid=1'.");
		error_free(error);
		return;
	}
	parsed.at->at_switch = true;
	parsed.at->rate = SWITCHES_A_SECOND;
	vec_push(&choice->events, parsed.at[--parsed.count]);
}

static struct event *find_software_event(struct choice *choice, uint64_t config)
{
	vec_each (event, &choice->events)
		if (event->encodings.at->attr.type == PERF_TYPE_SOFTWARE &&
		    event->encodings.at->attr.config == config)
			return event;
	return NULL;
}

// Appends an event that an option implies, ready to be opened.
static struct error *add_implied(struct choice *choice, const char *spec, uint32_t frequency_hz)
{
	event_vec *events = &choice->events;
	TRY(events_parse(&choice->machine, spec, true, events));
	return event_prepare(&choice->machine, &events->at[events->count - 1], frequency_hz,
			     choice->notes);
}

static struct error *decode_timer(struct choice *choice, uint32_t frequency_hz)
{
	if (!find_software_event(choice, PERF_COUNT_SW_CPU_CLOCK))
		TRY(add_implied(choice, "cpu-clock", frequency_hz));
	find_software_event(choice, PERF_COUNT_SW_CPU_CLOCK)->decoded = true;
	return NULL;
}

// Without IBS or PEBS, the timer's samples are decoded, and page faults give addresses too.
static struct error *add_memory_events(struct choice *choice,
				       const struct sampling_options *options)
{
	struct memory_request request = {.least_latency = options->least_latency,
					 .frequency_hz = options->frequency_hz};
	bool by_hardware;
	TRY(memory_events_add(&choice->machine, request, &choice->events, choice->notes,
			      &by_hardware));
	if (by_hardware)
		return NULL;
	TRY(decode_timer(choice, options->frequency_hz));
	if (find_software_event(choice, PERF_COUNT_SW_PAGE_FAULTS))
		return NULL;
	TRY(add_implied(choice, "page-faults:127:0:0:1", 0));
	struct event *faults = find_software_event(choice, PERF_COUNT_SW_PAGE_FAULTS);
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
static struct error *add_named(struct choice *choice, const struct sampling_options *options)
{
	vec_each (list, &options->events)
		TRY(events_parse(&choice->machine, *list, true, &choice->events));
	if (!choice->events.count && !options->memory && !options->waste)
		events_add_default(&choice->machine, &choice->events);
	TRY(check_target(&choice->machine, options->target));
	vec_each (event, &choice->events) {
		TRY(event_prepare(&choice->machine, event, options->frequency_hz, choice->notes));
		for (const struct event *other = choice->events.at; other < event; other++)
			if (equal(other->name, event->name) && other->unit_mask == event->unit_mask)
				return error_new(
					"two of the events come to %s on this machine; leave one out",
					event->name);
	}
	return NULL;
}

struct error *choose_events(struct choice *choice, const struct sampling_options *options)
{
	TRY(add_named(choice, options));
	if (options->memory)
		TRY(add_memory_events(choice, options));
	else if (options->waste)
		TRY(decode_timer(choice, options->frequency_hz));
	struct event *faults = find_software_event(choice, PERF_COUNT_SW_PAGE_FAULTS);
	if (options->memory && faults)
		faults->encodings.at->attr.sample_type |= PERF_SAMPLE_ADDR;
	if (options->memory && !options->has_agent)
		strings_add(
			choice->notes,
			"Heap blocks count as unknown: they are told apart only in a command that 'operf --memory' starts.");
	if (options->off_cpu)
		add_switch_event(choice);
	return NULL;
}
