// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/hardware.h"

#include <inttypes.h>

#include "libop/event/pmu.h"

enum {
	OPROFILE_MINIMUM_COUNT = 50000,
	IBS_MINIMUM_COUNT = 144,
	AMD_CYCLES = 0x76,
	AMD_OPS = 0xc1,
	IBS_COUNT_STEP = 16,
	// About 5000 samples a second on a busy core. Primes, so that no loop keeps step with them.
	IBS_OP_COUNT = 75011 * IBS_COUNT_STEP,
	IBS_FETCH_COUNT = 25013 * IBS_COUNT_STEP,
	PEBS_FREQUENCY_HZ = 3989,
	MASK_COUNT_OPS = 0x01,
	MASK_BRANCH_LOG = 0x04,
	MASK_ALL = 0x07,
};

static const char *ibs_pmu(enum sample_unit unit)
{
	return unit == UNIT_IBS_FETCH ? "ibs_fetch" : "ibs_op";
}

struct ibs_cpu hardware_ibs_cpu(const struct machine *machine)
{
	// A hypervisor may offer less than the model has, and the kernel shows that.
	uint32_t caps = ibs_usual_caps(machine->family, machine->model) & ~IBS_CAPS_ZEN4;
	if (pmu_has(machine, "ibs_op", "caps", "zen4_ibs_extensions"))
		caps |= IBS_CAPS_ZEN4;
	return ibs_cpu_describe(caps, machine->family, machine->model);
}

static struct error *explain_absence(const struct machine *machine, const char *what)
{
	const char *
		cause = machine->virtual
				? "this is a virtual machine, and few hypervisors pass that through"
			: machine->amd ? "the firmware may have switched IBS off"
				       : "this CPU does not have it";
	return error_new("it needs %s, which is not here: %s. cpu-clock samples time everywhere",
			 what, cause);
}

static struct error *set_if_known(const struct machine *machine, const char *pmu, const char *term,
				  uint64_t value, struct perf_event_attr *attr)
{
	return pmu_has(machine, pmu, "format", term) ? pmu_set_term(machine, pmu, term, value, attr)
						     : NULL;
}

struct error *hardware_encode_ibs(const struct machine *machine, struct event *event,
				  enum ibs_event derived)
{
	bool fetch = ibs_is_fetch_event(derived);
	const char *pmu = ibs_pmu(fetch ? UNIT_IBS_FETCH : UNIT_IBS_OP);
	struct ibs_cpu cpu = hardware_ibs_cpu(machine);
	if (pmu_type(machine, pmu) < 0)
		return explain_absence(machine, fetch ? "AMD's IBS (the PMU ibs_fetch)"
						      : "AMD's IBS (the PMU ibs_op)");
	if (!ibs_cpu_has(&cpu, ibs_events[derived].feature))
		return error_new(
			"this CPU (family %Xh, model %Xh) cannot report it; ophelp lists the IBS events that it can",
			cpu.family, cpu.model);
	if (!event->mask_given && !fetch)
		event->unit_mask = pmu_has(machine, pmu, "format", "cnt_ctl");
	static const char *const mask_names[] = {"ops", "memory-log", "branch-log"};
	bool known_name = !event->mask_name;
	for (size_t bit = 0; event->mask_name && bit < ARRAY_SIZE(mask_names); bit++) {
		if (!strcasecmp(event->mask_name, mask_names[bit])) {
			event->unit_mask = 1U << bit | MASK_COUNT_OPS;
			known_name = true;
		}
	}
	if (!known_name || event->unit_mask > (fetch ? 0 : MASK_ALL))
		return error_new(
			fetch ? "fetch events take no unit mask; write 0 there"
			      : "its unit mask is a sum of 1 (count ops, not cycles), 2 (log memory accesses) and 4 (log branch targets)");
	if ((event->unit_mask & MASK_BRANCH_LOG) && !ibs_cpu_has(&cpu, IBS_HAS_BRANCH_TARGET))
		return error_new(
			"this CPU reports no branch targets; leave 4 out of the unit mask");
	event->description = xstrdup(ibs_events[derived].description);
	event->minimum_count = OPROFILE_MINIMUM_COUNT;
	event->by_derived_name = true;
	ibs_set_add(&event->derived, derived, true);
	struct perf_event_attr *attr = &event_add_encoding(event, machine, pmu)->attr;
	TRY(pmu_encode(machine, pmu, event->unit_mask & MASK_COUNT_OPS ? "cnt_ctl=1" : "", attr));
	return fetch ? set_if_known(machine, pmu, "rand_en", 1, attr) : NULL;
}

// The hardware has no lower bits of the count, so the kernel would drop them unseen.
static void put_on_ibs(struct event *event)
{
	event->by_ibs = true;
	event->minimum_count = MAX(event->minimum_count, IBS_MINIMUM_COUNT);
	if (event->count >= event->minimum_count)
		event->count -= event->count % IBS_COUNT_STEP;
	event->encodings.at->core_pmu = NULL;
	event->encodings.at->moment = MOMENT_INTERRUPT;
}

bool hardware_move_to_ibs(const struct machine *machine, struct event *event)
{
	struct perf_event_attr *attr = &event->encodings.at->attr;
	bool raw = attr->type == PERF_TYPE_RAW, ops = raw && attr->config == AMD_OPS;
	bool cycles =
		raw ? attr->config == AMD_CYCLES
		    : attr->type == PERF_TYPE_HARDWARE && attr->config == PERF_COUNT_HW_CPU_CYCLES;
	struct perf_event_attr moved = {.size = sizeof(moved)};
	autofree char *failure =
		error_to_message(pmu_encode(machine, "ibs_op", ops ? "cnt_ctl=1" : "", &moved));
	if (failure || !(cycles || ops))
		return false;
	*attr = moved;
	put_on_ibs(event);
	return true;
}

static struct error *recognise_ibs(const struct machine *machine, struct event *event,
				   enum sample_unit unit)
{
	struct encoding *encoding = event->encodings.at;
	uint64_t latency = pmu_get_term(machine, "ibs_op", "ldlat", &encoding->attr);
	if (unit == UNIT_IBS_OP && latency &&
	    (latency < IBS_LEAST_THRESHOLD || latency > IBS_MOST_THRESHOLD))
		return error_new("IBS takes a latency threshold from %d to %d cycles, not %" PRIu64,
				 IBS_LEAST_THRESHOLD, IBS_MOST_THRESHOLD, latency);
	event->unit = unit;
	event->precise = 0;
	event->rate = unit == UNIT_IBS_OP ? 6e9 : 2e9;
	event->filtered = encoding->attr.config1 ||
			  pmu_get_term(machine, ibs_pmu(unit), "l3missonly", &encoding->attr);
	event->is_ceaseless = !event->filtered;
	event->usual_count = unit == UNIT_IBS_OP ? IBS_OP_COUNT : IBS_FETCH_COUNT;
	put_on_ibs(event);
	if (!event->by_derived_name) {
		event->unit_mask |= unit == UNIT_IBS_OP &&
				    pmu_get_term(machine, "ibs_op", "cnt_ctl", &encoding->attr);
		ibs_set_add(&event->derived, unit == UNIT_IBS_OP ? IBS_OP_ALL : IBS_FETCH_ALL,
			    true);
	}
	encoding->attr.sample_type |= PERF_SAMPLE_RAW;
	return NULL;
}

// The configuration of one of a PMU's named events, or 0.
static uint64_t named_config(const struct machine *machine, const char *pmu, const char *name)
{
	struct perf_event_attr attr = {0};
	if (pmu_has(machine, pmu, "events", name))
		error_free(pmu_encode(machine, pmu, name, &attr));
	return attr.config;
}

static void recognise_pebs(const struct machine *machine, struct event *event,
			   struct encoding *encoding)
{
	const char *pmu = encoding->core_pmu;
	struct perf_event_attr *attr = &encoding->attr;
	uint64_t selected = attr->config & 0xffff;
	bool loads = selected && selected == named_config(machine, pmu, "mem-loads");
	if (!loads && (!selected || selected != named_config(machine, pmu, "mem-stores")))
		return;
	// Level 3 wants a counter that loads cannot use, and level 1 gives the next instruction.
	if (!event->precise || event->precise > PRECISE_HIGHEST)
		event->precise = 2;
	event->pebs = loads ? PEBS_LOADS : PEBS_STORES;
	event->is_ceaseless = !loads;
	event->usual_frequency_hz = PEBS_FREQUENCY_HZ;
	event->rate = loads ? 1e7 : 1e9;
	attr->sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_WEIGHT_STRUCT;
	encoding->leader_config = loads ? named_config(machine, pmu, "mem-loads-aux") : 0;
}

struct error *hardware_recognise(const struct machine *machine, struct event *event)
{
	vec_each (encoding, &event->encodings) {
		for (enum sample_unit unit = UNIT_IBS_FETCH; unit <= UNIT_IBS_OP; unit++)
			if (encoding->attr.type == pmu_type(machine, ibs_pmu(unit)))
				return recognise_ibs(machine, event, unit);
		if (encoding->core_pmu &&
		    encoding->attr.type == pmu_type(machine, encoding->core_pmu))
			recognise_pebs(machine, event, encoding);
	}
	return NULL;
}

struct error *hardware_merge_ibs(struct event *into, struct event *other)
{
	// One that is spelt with terms, or says more, sets the hardware up for both.
	if (into->by_derived_name &&
	    (!other->by_derived_name || (other->mask_given && !into->mask_given))) {
		struct event first = *into;
		*into = *other;
		*other = first;
	}
	bool counts_differ = into->count && other->count && into->count != other->count;
	bool masks_differ = other->mask_given && into->unit_mask != other->unit_mask;
	if (!other->by_derived_name || counts_differ || masks_differ ||
	    into->kernel != other->kernel || into->user != other->user)
		return error_new(
			"all events of %s come from the same samples, so they must have one count, unit mask and mode",
			ibs_pmu(into->unit));
	into->count = MAX(into->count, other->count);
	for (size_t i = 0; i < ARRAY_SIZE(into->derived.words); i++)
		into->derived.words[i] |= other->derived.words[i];
	return NULL;
}
