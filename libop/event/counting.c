// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/counting.h"

#include <errno.h>

#include "libop/base/text.h"
#include "libop/event/access.h"
#include "libop/event/cores.h"
#include "libop/event/pmu.h"

// OProfile's least count is 500, and a unit mask is a byte.
static bool seems_to_have_count(const char *list)
{
	for (const char *colon = list; (colon = strchr(colon, ':')); colon++)
		if (strtoull(colon + 1, NULL, 10) > 0xff)
			return true;
	return false;
}

struct error *events_parse_counted(const struct machine *machine, const char *list,
				   event_vec *events)
{
	struct error *error = events_parse(machine, list, false, events);
	return error && seems_to_have_count(list)
		       ? error_append(error, ". An event that is only counted has no count field")
		       : error;
}

// A PMU that several CPUs share names one of them, so that its events are not counted twice.
static void find_shared_cpus(const struct machine *machine, struct encoding *encoding)
{
	autostrings string_vec pmus = {0};
	pmu_list(machine, NULL, NULL, &pmus);
	vec_each (pmu, &pmus) {
		autofree char *list = pmu_type(machine, *pmu) == encoding->attr.type
					      ? pmu_read(machine, *pmu, ".", "cpumask")
					      : NULL;
		if (!list || strings_contain(&machine->core_pmus, *pmu))
			continue;
		encoding->cpus.count = 0;
		encoding->whole_cpu = text_to_cpus(list, &encoding->cpus) && encoding->cpus.count;
	}
}

static int try_encoding(const struct machine *machine, const struct event *event,
			struct encoding *encoding)
{
	(void)machine;
	struct perf_event_attr *attr = &encoding->attr;
	attr->sample_type = attr->sample_period = attr->freq = attr->precise_ip = 0;
	attr->read_format = COUNT_READ_FORMAT;
	attr->disabled = 1;
	attr->exclude_kernel = attr->exclude_hv = !event->kernel;
	attr->exclude_user = !event->user;
	bool shared = encoding->whole_cpu;
	return perf_can_open(attr, shared ? -1 : 0, shared ? (int)encoding->cpus.at[0] : -1)
		       ? 0
		       : errno;
}

struct error *event_prepare_counting(const struct machine *machine, struct event *event,
				     string_vec *notes)
{
	if (event->unit != UNIT_PLAIN)
		return error_new("event %s is known only from samples of IBS; record it with operf",
				 event->name);
	if (event->in_kernel && !event->kernel)
		return error_new("event %s occurs only in the kernel; do not leave that out",
				 event->name);
	event->is_counted = true;
	bool both_modes = event->kernel && event->user;
	if (event->nanoseconds && !both_modes)
		strings_add(notes, "%s counts the time in both modes, whichever is asked for.",
			    event->name);
	vec_each (encoding, &event->encodings)
		find_shared_cpus(machine, encoding);
	int failure = cores_try_event(machine, event, try_encoding);
	if ((failure == EACCES || failure == EPERM) && both_modes && !event->modes_given &&
	    !event->in_kernel) {
		event->kernel = false;
		int second = cores_try_event(machine, event, try_encoding);
		// Some PMUs cannot tell modes apart; then the first refusal is the one to explain.
		failure = second == EINVAL ? failure : second;
		if (!failure && !event->nanoseconds)
			strings_add(
				notes,
				"%s is counted in user mode only; the kernel's share needs root, or kernel.perf_event_paranoid=1.",
				event->name);
	}
	if (failure)
		return access_explain(machine, event, failure);
	cores_note_missing(machine, event, notes);
	return NULL;
}

// Appends the event if it can be counted.
static struct error *add_prepared(const struct machine *machine, const char *name,
				  event_vec *events, string_vec *notes)
{
	TRY(events_parse_counted(machine, name, events));
	struct error *error =
		event_prepare_counting(machine, &events->at[events->count - 1], notes);
	if (error)
		event_deinit(&events->at[--events->count]);
	return error;
}

struct error *events_add_counted_default(const struct machine *machine, event_vec *events,
					 string_vec *notes)
{
	struct error *error = add_prepared(machine, "CPU_CLK_UNHALTED", events, notes);
	if (!error)
		return NULL;
	error_free(error);
	strings_add(notes, "%s, so software events are counted in place of CPU_CLK_UNHALTED.",
		    machine->core_pmus.count ? "The PMU refuses to count cycles"
					     : "This machine has no hardware counters (PMU)");
	TRY(add_prepared(machine, "task-clock", events, notes));
	TRY(add_prepared(machine, "page-faults", events, notes));
	// These two need a view of the kernel.
	error_free(add_prepared(machine, "context-switches", events, notes));
	error_free(add_prepared(machine, "cpu-migrations", events, notes));
	return NULL;
}
