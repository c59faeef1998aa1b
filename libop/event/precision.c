// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/precision.h"

#include <errno.h>

#include "libop/event/hardware.h"
#include "libop/event/pmu.h"

enum { INTEL_CYCLES = 0x3c, FIRST_AT_RETIREMENT = 0xc0, LAST_AT_RETIREMENT = 0xd4 };

/*
 * These write PEBS records only for events of retired instructions, though the kernel lets any
 * event ask for them (INTEL_ALL_EVENT_CONSTRAINT in arch/x86/events/intel/ds.c).
 */
static bool has_pebs_only_at_retirement(const struct machine *machine, const char *pmu)
{
	static const char *const names[] = {"sandybridge", "ivybridge", "haswell", "broadwell",
					    "skylake"};
	autofree char *name = pmu_read(machine, pmu, "caps", "pmu_name");
	for (size_t i = 0; name && i < ARRAY_SIZE(names); i++)
		if (equal(name, names[i]))
			return true;
	return false;
}

// Cycles are too: the kernel counts them with an event of retirement (intel_pebs_aliases_skl).
static bool is_at_retirement(const struct perf_event_attr *attr)
{
	uint8_t low = attr->config, result = attr->config >> 16;
	switch (attr->type) {
	case PERF_TYPE_HARDWARE:
		return low == PERF_COUNT_HW_CPU_CYCLES || low == PERF_COUNT_HW_INSTRUCTIONS ||
		       low == PERF_COUNT_HW_BRANCH_INSTRUCTIONS ||
		       low == PERF_COUNT_HW_BRANCH_MISSES;
	case PERF_TYPE_HW_CACHE:
		return low == PERF_COUNT_HW_CACHE_BPU ||
		       (result == PERF_COUNT_HW_CACHE_RESULT_ACCESS &&
			(low == PERF_COUNT_HW_CACHE_L1D || low == PERF_COUNT_HW_CACHE_DTLB));
	default:
		return attr->config == INTEL_CYCLES ||
		       (low >= FIRST_AT_RETIREMENT && low <= LAST_AT_RETIREMENT);
	}
}

static struct error *refuse(const struct event *event, const char *cause_and_remedy)
{
	struct error *error = error_new("event %s cannot be sampled precisely: %s", event->name,
					cause_and_remedy);
	error->errnum = EOPNOTSUPP;
	return error;
}

static struct error *settle_on_amd(const struct machine *machine, struct event *event)
{
	if (!hardware_move_to_ibs(machine, event))
		return refuse(
			event,
			"AMD's counters have no precise mode, and IBS takes over only cycles and RETIRED_UOPS. Leave out the p, or use an event of IBS such as IBS_OP_DATA_CACHE_MISS; ophelp lists them");
	if (event->precise > PRECISE_OF_IBS)
		return precision_explain(machine, event, PRECISE_OF_IBS);
	return event->count && event->count < event->minimum_count
		       ? error_new("event %s is sampled by IBS, whose count must be at least %u",
				   event->name, (unsigned)event->minimum_count)
		       : NULL;
}

struct error *precision_settle(const struct machine *machine, struct event *event)
{
	const struct encoding *encoding = event->encodings.at;
	if (!event->precise || !encoding->core_pmu)
		return NULL;
	bool has_ibs = pmu_type(machine, "ibs_op") >= 0;
	if (!has_ibs && (!has_pebs_only_at_retirement(machine, encoding->core_pmu) ||
			 is_at_retirement(&encoding->attr)))
		return NULL;
	if (event->precise > PRECISE_HIGHEST) {
		event->precise = 0;
		return NULL;
	}
	return has_ibs ? settle_on_amd(machine, event)
		       : refuse(event,
				"before Ice Lake, PEBS gives samples only of cycles and of retired instructions. Leave out the p, or use such an event; for cache misses, MEM_LOAD_UOPS_RETIRED:L3_MISS:pp or 'operf --memory'");
}

struct error *precision_explain(const struct machine *machine, const struct event *event, int most)
{
	if (most)
		return error_new(
			"event %s asks for more precision than this CPU gives it; use :%.*s, or :P for the most that there is",
			event->name, most, "ppp");
	autofree char *highest =
		pmu_read(machine, event->encodings.at->core_pmu ?: "cpu", "caps", "max_precise");
	bool has_pebs = highest && !equal(highest, "0");
	autofree char *text = format_text(
		"%s %s%s. %s", has_pebs ? "it is not among the events of" : "this machine has no",
		machine->amd ? "IBS" : "PEBS",
		!has_pebs && machine->virtual ? ", as few hypervisors pass that through" : "",
		event->pebs ? "'operf --memory' takes the timer in its place" : "Leave out the p");
	return refuse(event, text);
}
