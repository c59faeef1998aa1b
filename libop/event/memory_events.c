// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/memory_events.h"

#include <errno.h>

#include "libop/event/access.h"
#include "libop/event/hardware.h"
#include "libop/event/pmu.h"
#include "libop/event/probe.h"
#include "libop/event/sampling.h"

enum { PEBS_LATENCY = 30 };

// One try at a source. Its events and notes count only if it works.
struct trial {
	const struct machine *machine;
	struct memory_request request;
	event_vec *named; // the caller's
	event_vec events;
	string_vec notes;
	bool is_silent; // one of its events opens, and gives no samples
};

static void trial_deinit(struct trial *trial)
{
	events_free(&trial->events);
	strings_free(&trial->notes);
}

static struct event *find_event(const event_vec *events, enum sample_unit unit, enum pebs_kind pebs)
{
	vec_each (event, events)
		if (event->unit == unit && event->pebs == pebs)
			return event;
	return NULL;
}

// Once it has been parsed, the event stays among the trial's, even if it is refused.
static struct error *try_event(struct trial *trial, const char *name, struct event **ret)
{
	TRY(events_parse(trial->machine, name, true, &trial->events));
	*ret = &trial->events.at[trial->events.count - 1];
	TRY(event_prepare(trial->machine, *ret, trial->request.frequency_hz, &trial->notes));
	trial->is_silent |= probe_finds_silent(trial->machine, *ret);
	return NULL;
}

static struct error *set_ibs_threshold(struct trial *trial, struct event *event)
{
	unsigned asked = trial->request.least_latency;
	if (!pmu_has(trial->machine, "ibs_op", "format", "ldlat") || asked < IBS_LEAST_THRESHOLD) {
		strings_add(
			&trial->notes,
			"Loads of any latency are sampled: with IBS, --latency needs Zen 5, Linux 6.15 and at least %d cycles.",
			IBS_LEAST_THRESHOLD);
		return NULL;
	}
	// For an erratum of Zen 5, the kernel adds the filter for misses of L3 (perf_ibs_init).
	unsigned cycles = MIN(asked, IBS_MOST_THRESHOLD);
	strings_add(
		&trial->notes,
		"Only loads that took more than %u cycles are sampled, and on Zen 5 only if they missed L3.",
		cycles);
	event->filtered = true;
	event->is_ceaseless = false;
	return pmu_set_term(trial->machine, "ibs_op", "ldlat", cycles, &event->encodings.at->attr);
}

static struct error *try_ibs(struct trial *trial)
{
	struct event *event = find_event(trial->named, UNIT_IBS_OP, PEBS_NONE);
	if (event)
		ibs_set_add(&event->derived, IBS_OP_ALL_LOAD_STORE, true);
	else
		TRY(try_event(trial, ibs_events[IBS_OP_ALL_LOAD_STORE].name, &event));
	return trial->request.least_latency ? set_ibs_threshold(trial, event) : NULL;
}

static bool cores_have(const struct machine *machine, const char *name)
{
	vec_each (pmu, &machine->core_pmus)
		if (pmu_has(machine, *pmu, "events", name))
			return true;
	return false;
}

static struct error *try_pebs_loads(struct trial *trial)
{
	struct event *loads = find_event(trial->named, UNIT_PLAIN, PEBS_LOADS);
	if (loads && !trial->request.least_latency)
		return NULL;
	if (!loads)
		TRY(try_event(trial, "mem-loads", &loads));
	unsigned cycles = trial->request.least_latency ?: PEBS_LATENCY;
	vec_each (encoding, &loads->encodings)
		TRY(pmu_set_term(trial->machine, encoding->core_pmu, "ldlat", cycles,
				 &encoding->attr));
	strings_add(&trial->notes,
		    "Only loads that took more than %u cycles are sampled; --latency changes that.",
		    cycles);
	return NULL;
}

// Loads are worth having without stores.
static struct error *try_pebs(struct trial *trial)
{
	TRY(try_pebs_loads(trial));
	if (find_event(trial->named, UNIT_PLAIN, PEBS_STORES))
		return NULL;
	size_t before = trial->events.count;
	struct event *stores;
	autofree char *failure = error_to_message(try_event(trial, "mem-stores", &stores));
	if (!failure)
		return NULL;
	if (trial->events.count > before)
		event_deinit(&trial->events.at[--trial->events.count]);
	strings_add(&trial->notes,
		    "Stores are not sampled: the PEBS of this machine has no event for them.");
	return NULL;
}

// NULL if there is none.
static char *describe_obstacle(const struct trial *trial, const struct error *error)
{
	if (trial->is_silent || (error && error->errnum == EOPNOTSUPP && trial->machine->virtual))
		return xstrdup("the hypervisor does not pass it through");
	if (!error)
		return NULL;
	if ((error->errnum == EACCES || error->errnum == EPERM) && trial->events.count) {
		autofree char *remedy = access_remedy(trial->events.at);
		if (remedy)
			return concat("it needs ", remedy, NULL);
	}
	return error->errnum ? format_text("the kernel refuses it (%s)", strerror(error->errnum))
			     : format_text("it cannot be used (%s)", error->message);
}

static void note_timer(const struct trial *trial, const char *source, const char *obstacle,
		       string_vec *notes)
{
	strings_add(
		notes,
		"Memory accesses are worked out from the timer%s. %s would add their cache levels and latencies, but %s.",
		trial->request.least_latency ? ", so --latency has no effect" : "", source,
		obstacle);
}

static struct error *keep(struct trial *trial, string_vec *notes)
{
	vec_each (note, &trial->notes)
		if (!strings_contain(notes, *note))
			vec_push(notes, take(*note));
	const struct event *first = trial->events.count ? trial->events.at : NULL;
	autofree char *remedy = first && !first->kernel ? access_remedy(first) : NULL;
	if (remedy)
		strings_add(notes, "Only accesses in user mode are sampled; the kernel's need %s.",
			    remedy);
	vec_each (event, &trial->events)
		TRY(events_add(trial->named, event));
	return NULL;
}

struct error *memory_events_add(const struct machine *machine, struct memory_request request,
				event_vec *events, string_vec *notes, bool *ret)
{
	cleanup(trial_deinit) struct trial trial = {
		.machine = machine, .request = request, .named = events};
	*ret = false;
	bool has_ibs = pmu_type(machine, "ibs_op") >= 0;
	if (!has_ibs && !cores_have(machine, "mem-loads")) {
		if (request.least_latency)
			note_timer(&trial, "IBS or PEBS", "this machine has neither", notes);
		return NULL;
	}
	struct error *error = has_ibs ? try_ibs(&trial) : try_pebs(&trial);
	autofree char *obstacle = describe_obstacle(&trial, error);
	error_free(error);
	if (obstacle) {
		note_timer(&trial, has_ibs ? "IBS" : "PEBS", obstacle, notes);
		return NULL;
	}
	*ret = true;
	return keep(&trial, notes);
}
