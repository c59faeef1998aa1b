// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/sampling.h"

#include <errno.h>
#include <inttypes.h>

#include "libop/arch/x86.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/event/pmu.h"

// A count of cycles that is meant for a PMU would swamp a timer, whose ticks cost far more.
#define SHORTEST_STAND_IN_NS (250 * NS_PER_US)

void sampling_set_common(struct perf_event_attr *attr)
{
	attr->sample_type |=
		PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
	attr->sample_id_all = 1;
	attr->disabled = 1;
	attr->use_clockid = 1;
	attr->clockid = CLOCK_MONOTONIC;
}

static void fill_attr(const struct event *event, struct perf_event_attr *attr)
{
	sampling_set_common(attr);
	attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER;
	attr->sample_regs_user = ARCH_SAMPLED_REGISTERS;
	attr->freq = !event->count;
	attr->sample_period = event->count ? event->count : event->frequency_hz;
	// Asked for the period, software events with a fixed count would sample every occurrence.
	if (attr->freq)
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	attr->exclude_kernel = attr->exclude_hv = attr->exclude_callchain_kernel = !event->kernel;
	attr->exclude_user = !event->user;
	attr->exclude_idle = event->nanoseconds;
	attr->precise_ip = MIN(event->precise, 3);
}

struct perf_event_attr encoding_leader(const struct encoding *encoding)
{
	// As perf opens it: sampling like its member, though it never counts anything.
	struct perf_event_attr leader = encoding->attr;
	leader.config = encoding->leader_config;
	leader.config1 = leader.config2 = 0;
	return leader;
}

// IBS cannot tell modes apart. Newer kernels do it in software; on others, we drop the samples.
static void fill_ibs_modes(const struct machine *machine, const struct event *event,
			   struct perf_event_attr *attr)
{
	const char *pmu = event->unit == UNIT_IBS_OP ? "ibs_op" : "ibs_fetch";
	attr->exclude_hv = 0;
	if (event->kernel && event->user)
		return;
	if (pmu_has(machine, pmu, "format", "swfilt"))
		error_free(pmu_set_term(machine, pmu, "swfilt", 1, attr));
	else
		attr->exclude_kernel = attr->exclude_user = 0;
}

// Returns 0 or an errno.
static int open_once(const struct machine *machine, const struct encoding *encoding)
{
	autovec id_vec online = {0};
	if (encoding->whole_cpu)
		machine_online_cpus(machine, &online);
	int cpu = encoding->cpus.count ? (int)encoding->cpus.at[0]
		  : online.count       ? (int)online.at[0]
				       : -1;
	struct perf_event_attr leader = encoding_leader(encoding);
	autoclose int group = encoding->leader_config ? perf_open(&leader, 0, cpu, -1) : -1;
	if (encoding->leader_config && group < 0)
		return errno;
	autoclose int fd = perf_open(&encoding->attr, encoding->whole_cpu ? -1 : 0, cpu, group);
	return fd < 0 ? errno : 0;
}

// Changes to the next thing that an older kernel or CPU may take. False if there is none.
static bool fall_back(const struct event *event, struct encoding *encoding, int failure)
{
	struct perf_event_attr *attr = &encoding->attr;
	if (failure == EINVAL && (attr->sample_type & PERF_SAMPLE_WEIGHT_STRUCT))
		attr->sample_type ^= PERF_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_WEIGHT;
	else if (failure == EINVAL && event->unit != UNIT_PLAIN && !encoding->whole_cpu)
		encoding->whole_cpu = true;
	else if (failure != EACCES && event->precise > 3 && attr->precise_ip)
		attr->precise_ip--;
	else
		return false;
	return true;
}

static int try_encoding(const struct machine *machine, const struct event *event,
			struct encoding *encoding)
{
	fill_attr(event, &encoding->attr);
	if (event->unit != UNIT_PLAIN)
		fill_ibs_modes(machine, event, &encoding->attr);
	int failure;
	while ((failure = open_once(machine, encoding)) && fall_back(event, encoding, failure))
		continue;
	autofree char *pmu_name =
		machine->core_pmus.count
			? pmu_read(machine, machine->core_pmus.at[0], "caps", "pmu_name")
			: NULL;
	if (event->unit == UNIT_PLAIN)
		encoding->moment = moment_of_precise_event(&encoding->attr, pmu_name);
	return failure;
}

// Kinds of core that lack the event are left out, as long as one has it.
static int try_event(const struct machine *machine, struct event *event, string_vec *notes)
{
	int failure = 0;
	size_t kept = 0;
	for (size_t i = 0; i < event->encodings.count; i++) {
		struct encoding tried = event->encodings.at[i];
		int result = try_encoding(machine, event, &tried);
		if (result) {
			event->encodings.at[i].whole_cpu = tried.whole_cpu && result == EACCES;
			failure = result;
			continue;
		}
		event->encodings.at[i] = event->encodings.at[kept];
		event->encodings.at[kept++] = tried;
	}
	if (!kept)
		return failure;
	if (failure)
		strings_add(
			notes,
			"%s exists on only some kinds of core here; time on the others is not sampled.",
			event->name);
	while (event->encodings.count > kept)
		free(event->encodings.at[--event->encodings.count].cpus.at);
	return 0;
}

static struct error *choose_rate(struct event *event, uint32_t frequency_hz, string_vec *notes)
{
	if (!event->frequency_hz)
		event->frequency_hz = frequency_hz;
	if (!event->count && !event->frequency_hz)
		event->count = event->usual_count;
	if (event->count) {
		event->frequency_hz = 0;
		return NULL;
	}
	long most = file_read_number(100000, "/proc/sys/kernel/perf_event_max_sample_rate");
	if (event->frequency_hz > most)
		return error_new(
			"%u Hz is above this kernel's limit; use -F %ld, or raise kernel.perf_event_max_sample_rate with sysctl",
			event->frequency_hz, most);
	long usual = event->usual_frequency_hz ? event->usual_frequency_hz : DEFAULT_FREQUENCY_HZ;
	if (!event->frequency_hz && most < usual)
		strings_add(notes, "kernel.perf_event_max_sample_rate limits sampling to %ld Hz.",
			    most);
	if (!event->frequency_hz)
		event->frequency_hz = MIN(usual, most);
	// The kernel would do the same; this way the period is known.
	if (event->nanoseconds)
		event->count = NS_PER_S / event->frequency_hz;
	return event->count && event->count < event->minimum_count
		       ? error_new("the clock cannot tick at %u Hz; use -F %" PRIu64 " or less",
				   event->frequency_hz, NS_PER_S / event->minimum_count)
		       : NULL;
}

static struct error *use_clock(const struct machine *machine, struct event *event, int failure,
			       string_vec *notes)
{
	cleanup(events_free) event_vec parsed = {0};
	TRY(events_parse(machine, "cpu-clock", true, &parsed));
	struct event clock = parsed.at[0];
	clock.kernel = event->kernel;
	clock.user = event->user;
	clock.frequency_hz = event->frequency_hz;
	if (event->count)
		clock.count = MAX((uint64_t)((double)event->count * 1e3 /
					     (machine->mhz ? machine->mhz : 3000)),
				  SHORTEST_STAND_IN_NS);
	clock.description = reconcat(
		clock.description, clock.description, "; in place of ", event->name,
		machine->core_pmus.count ? ", as the PMU refuses that" : ", as there is no PMU",
		NULL);
	if (machine->core_pmus.count)
		strings_add(
			notes,
			"The PMU refuses to sample %s (%s); the CPU clock (cpu-clock) is sampled in its place.",
			event->name, strerror(failure));
	else if (!equal(event->name, "cycles"))
		strings_add(
			notes,
			"%s needs hardware counters (a PMU), which cannot be had here; the CPU clock (cpu-clock) is sampled in its place.",
			event->name);
	parsed.at[0] = *event;
	*event = clock;
	return event_prepare(machine, event, 0, notes);
}

struct error *event_prepare(const struct machine *machine, struct event *event,
			    uint32_t frequency_hz, string_vec *notes)
{
	TRY(choose_rate(event, frequency_hz, notes));
	int failure =
		event->in_kernel && !event->kernel ? EINVAL : try_event(machine, event, notes);
	if ((failure == EACCES || failure == EPERM) && event->kernel && event->user &&
	    !event->in_kernel) {
		event->kernel = false;
		failure = try_event(machine, event, notes);
	}

	if (failure && event->may_be_clock)
		return use_clock(machine, event, failure, notes);
	return failure ? access_explain(machine, event, failure) : NULL;
}

double event_sample_rate(const struct event *event)
{
	return event->count ? event->rate / (double)event->count : event->frequency_hz;
}
