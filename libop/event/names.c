// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/names.h"

#include <ctype.h>

#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/event/hardware.h"
#include "libop/event/pfm.h"
#include "libop/event/pmu.h"

enum { ZEN_FAMILY = 0x17, SHORTEST_TICK_NS = 10000, BUSY_SAMPLE_RATE = 3300 };

static const struct generic_event {
	const char *name, *other_name;
	uint32_t type;
	uint64_t config;
	double rate;
	const char *description;
} generic_events[] = {
#define SOFTWARE(name, other, id, rate, text) \
	{name, other, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id, rate, text},
#define HARDWARE(name, other, id, rate, text) \
	{name, other, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id, rate, text},
#define CACHE(name, cache, op, result, text)                              \
	{name,                                                            \
	 "",                                                              \
	 PERF_TYPE_HW_CACHE,                                              \
	 PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##op << 8 | \
		 PERF_COUNT_HW_CACHE_RESULT_##result << 16,               \
	 PERF_COUNT_HW_CACHE_RESULT_##result ? 1e8 : 2e9,                 \
	 text},
#include "events/generic.def"
};

static const struct oprofile_event {
	const char *name;
	uint16_t number, default_mask;
	uint32_t minimum_count;
	const char *generic;
	unsigned last_family;
	const char *description;
} oprofile_events[] = {
#define GENERIC(name, number, mask, minimum, generic, text) \
	{name, number, mask, minimum, generic, ZEN_FAMILY - 1, text},
#define AMD(name, number, mask, minimum, family, text) \
	{name, number, mask, minimum, NULL, family, text},
#include "events/oprofile.def"
};

static const struct amd_event {
	const char *name;
	unsigned first_family, last_family;
	uint64_t raw;		 // 0 for the kernel's event
	const char *description; // NULL if it is refused; the name is then a prefix
} amd_events[] = {
#define MEANS(name, first, last, text) {name, first, last, 0, text},
#define INSTEAD(name, first, last, raw, text) {name, first, last, raw, text},
#define LACKS(prefix, first, last) {prefix, first, last, 0, NULL},
#include "events/amd.def"
};

static const struct amd_event *find_amd(const struct machine *machine, const char *name)
{
	for (size_t i = 0; machine->amd && i < ARRAY_SIZE(amd_events); i++) {
		const struct amd_event *row = &amd_events[i];
		size_t length = strlen(row->name) + (row->description != NULL);
		if (machine->family >= row->first_family && machine->family <= row->last_family &&
		    !strncasecmp(name, row->name, length))
			return row;
	}
	return NULL;
}

static const struct generic_event *find_generic(const char *name)
{
	for (size_t i = 0; *name && i < ARRAY_SIZE(generic_events); i++)
		if (!strcasecmp(name, generic_events[i].name) ||
		    !strcasecmp(name, generic_events[i].other_name))
			return &generic_events[i];
	return NULL;
}

static const struct oprofile_event *find_oprofile(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(oprofile_events); i++)
		if (!strcasecmp(name, oprofile_events[i].name))
			return &oprofile_events[i];
	return NULL;
}

const char *event_generic_name(uint32_t type, uint64_t config)
{
	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++)
		if (generic_events[i].type == type && generic_events[i].config == (uint32_t)config)
			return generic_events[i].name;
	return NULL;
}

long event_oprofile_number(const char *name)
{
	if (ibs_event_named(name) != IBS_EVENTS)
		return ibs_events[ibs_event_named(name)].number;
	const struct oprofile_event *known = find_oprofile(name);
	return known && known->number ? known->number : -1;
}

// A hardware event has one encoding for each kind of core.
static void encode_for_cores(const struct machine *machine, struct event *event, uint32_t type,
			     uint64_t config)
{
	bool on_cores = machine->core_pmus.count && type != PERF_TYPE_SOFTWARE &&
			type != PERF_TYPE_TRACEPOINT;
	for (size_t i = 0; i < (on_cores ? machine->core_pmus.count : 1); i++) {
		const char *pmu = on_cores ? machine->core_pmus.at[i] : NULL;
		struct perf_event_attr *attr = &event_add_encoding(event, machine, pmu)->attr;
		attr->type = type;
		attr->config = config;
		if (!on_cores || !machine_is_hybrid(machine))
			continue;
		if (type == PERF_TYPE_RAW)
			attr->type = pmu_type(machine, pmu);
		else
			attr->config |= (uint64_t)pmu_type(machine, pmu) << PERF_PMU_TYPE_SHIFT;
	}
}

// `name` is the event's own, which may be OProfile's for the generic one.
static struct error *encode_generic(const struct machine *machine, struct event *event,
				    const char *name, const struct generic_event *generic)
{
	const struct amd_event *amd = find_amd(machine, name);
	if (amd && !amd->description)
		return error_new(
			"this CPU's cores have no event for the last-level cache; cache-references and cache-misses count the second level");
	if (amd && amd->raw)
		encode_for_cores(machine, event, PERF_TYPE_RAW, amd->raw);
	else
		encode_for_cores(machine, event, generic->type, generic->config);
	if (amd || !event->description) {
		free(event->description);
		event->description = xstrdup(amd ? amd->description : generic->description);
	}
	event->rate = generic->rate;
	if (generic->type == PERF_TYPE_HARDWARE)
		event->is_ceaseless = generic->config == PERF_COUNT_HW_CPU_CYCLES ||
				      generic->config == PERF_COUNT_HW_REF_CPU_CYCLES ||
				      generic->config == PERF_COUNT_HW_INSTRUCTIONS ||
				      generic->config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
	if (generic->type != PERF_TYPE_SOFTWARE)
		return NULL;
	event->nanoseconds = generic->config == PERF_COUNT_SW_CPU_CLOCK ||
			     generic->config == PERF_COUNT_SW_TASK_CLOCK;
	event->in_kernel = generic->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
			   generic->config == PERF_COUNT_SW_CPU_MIGRATIONS;
	event->minimum_count = event->nanoseconds ? SHORTEST_TICK_NS : 0;
	// Odd, so that it keeps no step with powers of two.
	event->usual_count =
		event->nanoseconds ? 0 : (uint64_t)(generic->rate / BUSY_SAMPLE_RATE) | 1;
	return NULL;
}

static struct error *encode_oprofile(const struct machine *machine, struct event *event,
				     const struct oprofile_event *known)
{
	event->description = xstrdup(known->description);
	event->minimum_count = known->minimum_count;
	event->may_be_clock = known->generic && equal(known->generic, "cycles");
	bool usual_mask =
		!event->mask_name && (!event->unit_mask || event->unit_mask == known->default_mask);
	if (!event->mask_given)
		event->unit_mask = known->default_mask;
	if (known->generic && usual_mask)
		return encode_generic(machine, event, known->name, find_generic(known->generic));
	if (machine->amd && known->number && machine->family <= known->last_family &&
	    !event->mask_name && event->unit_mask <= 0xff) {
		encode_for_cores(machine, event, PERF_TYPE_RAW,
				 known->number | event->unit_mask << 8);
		return NULL;
	}
	struct error *error = pfm_encode(machine, event, known->name);
	if (!error)
		return NULL;
	error_free(error);
	return error_new(
		known->generic
			? "this CPU has no such unit mask for it; leave the mask out"
			: "this CPU does not have it; ophelp lists the events that work here");
}

static bool encode_raw(const struct machine *machine, struct event *event, const char *name)
{
	if (*name != 'r' || !name[1] || strlen(name) > 17 ||
	    name[1 + strspn(name + 1, "0123456789abcdefABCDEF")])
		return false;
	encode_for_cores(machine, event, PERF_TYPE_RAW, strtoull(name + 1, NULL, 16));
	event->description = xstrdup("Raw hardware event");
	return true;
}

/*
 * A name in the events directory of one PMU, or of each kind of core. A kind that had no core on
 * line at boot lists events whose terms it hides (hybrid_format_is_visible), and is then left out.
 */
static struct error *encode_sysfs_name(const struct machine *machine, struct event *event,
				       const char *name)
{
	autostrings string_vec pmus = {0};
	pmu_list(machine, NULL, NULL, &pmus);
	struct error *error = NULL;
	vec_each (pmu, &pmus) {
		if (!*name || !pmu_has(machine, *pmu, "events", name) ||
		    (event->encodings.count && !strings_contain(&machine->core_pmus, *pmu)))
			continue;
		struct perf_event_attr attr = {.size = sizeof(attr)};
		error_free(error);
		error = pmu_encode(machine, *pmu, name, &attr);
		if (error)
			continue;
		event_add_encoding(event, machine, *pmu)->attr = attr;
		if (!event->description)
			event->description = format_text("Event of the PMU %s", *pmu);
	}
	if (!event->encodings.count)
		return error;
	error_free(error);
	return NULL;
}

static bool encode_tracepoint(const struct machine *machine, struct event *event, const char *name)
{
	autofree char *directory = machine_tracepoints(machine);
	const char *colon = strchr(name, ':');
	long id = directory && colon ? file_read_number(-1, "%s/%.*s/%s/id", directory,
							(int)(colon - name), name, colon + 1)
				     : -1;
	if (id < 0)
		return false;
	encode_for_cores(machine, event, PERF_TYPE_TRACEPOINT, id);
	event->description = xstrdup("Tracepoint");
	event->usual_count = 1;
	event->in_kernel = true;
	event->rate = 2e4;
	return true;
}

static struct error *explain_unknown(const struct machine *machine, const char *name,
				     struct error *error)
{
	autofree char *tracepoints = machine_tracepoints(machine);
	if (strchr(name, ':') && !strstr(name, "::") && islower((unsigned char)*name) &&
	    !tracepoints)
		return error_append(
			error,
			". If it is a tracepoint: those need root, and tracefs ('mount -t tracefs none /sys/kernel/tracing')");
	if (!machine->core_pmus.count)
		error_append(error, ", and this machine has no hardware counters (PMU)");
	return error_append(error,
			    "; cpu-clock works everywhere, and ophelp lists what else does here");
}

struct error *event_encode_name(const struct machine *machine, struct event *event,
				const char *name)
{
	const struct oprofile_event *known = find_oprofile(name);
	const struct generic_event *generic = find_generic(name);
	if (ibs_event_named(name) != IBS_EVENTS)
		return hardware_encode_ibs(machine, event, ibs_event_named(name));
	if (known)
		return encode_oprofile(machine, event, known);
	if (generic)
		TRY(encode_generic(machine, event, generic->name, generic));
	else if (!encode_raw(machine, event, name) && !encode_tracepoint(machine, event, name))
		TRY(encode_sysfs_name(machine, event, name));
	if (event->encodings.count)
		return event->unit_mask || event->mask_name
			       ? error_new("it takes no unit mask; write 0 there")
			       : NULL;
	struct error *error = pfm_encode(machine, event, name);
	return error ? explain_unknown(machine, name, error) : NULL;
}

void event_list_names(const struct machine *machine, string_vec *names)
{
	for (size_t i = 0; i < ARRAY_SIZE(oprofile_events); i++)
		strings_add(names, "%s", oprofile_events[i].name);
	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++)
		strings_add(names, "%s", generic_events[i].name);
	for (size_t i = 0; i < IBS_EVENTS; i++)
		strings_add(names, "%s", ibs_events[i].name);
	autostrings string_vec pmus = {0};
	pmu_list(machine, NULL, NULL, &pmus);
	vec_each (pmu, &pmus) {
		autostrings string_vec events = {0};
		pmu_list(machine, *pmu, "events", &events);
		vec_each (name, &events)
			if (!strchr(*name, '.') && !find_generic(*name))
				strings_add(names, "%s/%s/", *pmu, *name);
	}
	if (machine->core_pmus.count)
		pfm_list_names(machine, names);
}

void event_list_tracepoints(const struct machine *machine, string_vec *names)
{
	autofree char *directory = machine_tracepoints(machine);
	autostrings string_vec systems = {0};
	if (directory)
		file_list(&systems, "%s", directory);
	vec_each (system, &systems) {
		autostrings string_vec events = {0};
		file_list(&events, "%s/%s", directory, *system);
		vec_each (name, &events)
			if (file_read_number(-1, "%s/%s/%s/id", directory, *system, *name) >= 0)
				strings_add(names, "%s:%s", *system, *name);
	}
}
