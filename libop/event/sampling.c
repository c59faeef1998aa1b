// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/sampling.h"

#include <errno.h>
#include <inttypes.h>

#include "libop/arch/arch.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/event/cores.h"
#include "libop/event/hardware.h"
#include "libop/event/pmu.h"
#include "libop/event/precision.h"
#include "libop/event/probe.h"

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

/*
 * The kernel shortens a stack copy until the record fits its 16-bit size, but forgets that the
 * interrupt's registers follow. The size would wrap, so room is left for the longest call chain.
 */
void sampling_set_stack_copy(struct perf_event_attr *attr, size_t bytes)
{
	enum { OTHER_FIELDS_BYTES = 512, USUAL_CHAIN = 127, MOST_CHAIN = 1024 };
	attr->sample_type |= PERF_SAMPLE_STACK_USER;
	attr->sample_stack_user = bytes;
	if (!(attr->sample_type & PERF_SAMPLE_REGS_INTR))
		return;
	attr->sample_max_stack = MIN(
		file_read_number(USUAL_CHAIN, "/proc/sys/kernel/perf_event_max_stack"), MOST_CHAIN);
	attr->sample_stack_user =
		MIN(bytes, UINT16_MAX + 1U - OTHER_FIELDS_BYTES - 8 * attr->sample_max_stack);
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
	attr->precise_ip = MIN(event->precise, PRECISE_HIGHEST);
	if (attr->precise_ip && !event->by_ibs) { // for moment_of_event; any one register will do
		attr->sample_type |= PERF_SAMPLE_REGS_INTR;
		attr->sample_regs_intr = 1;
	}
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
	const char *pmu = event->unit == UNIT_IBS_FETCH ? "ibs_fetch" : "ibs_op";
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
	else if (failure == EPERM && (attr->sample_type & PERF_SAMPLE_REGS_INTR)) // under lockdown
		attr->sample_type &= ~PERF_SAMPLE_REGS_INTR;
	else if (failure == EINVAL && event->by_ibs && !encoding->whole_cpu)
		encoding->whole_cpu = true;
	else if (failure != EACCES && event->precise > PRECISE_HIGHEST && attr->precise_ip)
		attr->precise_ip--;
	else
		return false;
	return true;
}

static int try_encoding(const struct machine *machine, const struct event *event,
			struct encoding *encoding)
{
	struct encoding tried = *encoding;
	fill_attr(event, &tried.attr);
	if (event->by_ibs)
		fill_ibs_modes(machine, event, &tried.attr);
	int failure;
	while ((failure = open_once(machine, &tried)) && fall_back(event, &tried, failure))
		continue;
	if (failure) {
		// It decides which right is lacking.
		encoding->whole_cpu = tried.whole_cpu && failure == EACCES;
		return failure;
	}
	tried.moment = event->by_ibs ? MOMENT_INTERRUPT : moment_of_event(&tried.attr, false);
	*encoding = tried;
	return 0;
}

// Without the right to see the kernel, it changes to user mode. Returns 0 or an errno.
static int try_event(const struct machine *machine, struct event *event)
{
	if (event->in_kernel && !event->kernel)
		return EINVAL;
	int failure = cores_try_event(machine, event, try_encoding);
	if ((failure != EACCES && failure != EPERM) || !event->kernel || !event->user ||
	    event->in_kernel)
		return failure;
	event->kernel = false;
	return cores_try_event(machine, event, try_encoding);
}

// :P takes IBS if this user may have it.
static bool try_most_precise_on_ibs(const struct machine *machine, struct event *event)
{
	struct encoding encoding = *event->encodings.at;
	struct event moved = *event;
	moved.encodings = (__typeof__(moved.encodings)){&encoding, 1, 1};
	moved.precise = PRECISE_OF_IBS;
	if (event->precise <= PRECISE_HIGHEST || !hardware_move_to_ibs(machine, &moved) ||
	    (moved.count && moved.count < moved.minimum_count) || try_event(machine, &moved))
		return false;
	*event->encodings.at = encoding;
	moved.encodings = event->encodings;
	*event = moved;
	return true;
}

// Tells a level of precision that is too high from an event that cannot be had at all.
static struct error *explain(const struct machine *machine, struct event *event, int failure)
{
	int asked = event->precise;
	if (event->by_ibs || asked > PRECISE_HIGHEST ||
	    (failure != EINVAL && failure != EOPNOTSUPP))
		return access_explain(machine, event, failure);
	for (event->precise--; event->precise >= 0; event->precise--)
		if (!try_event(machine, event))
			return precision_explain(machine, event, event->precise);
	event->precise = asked;
	return access_explain(machine, event, failure);
}

static struct error *choose_rate(struct event *event, uint32_t frequency_hz, string_vec *notes)
{
	if (!event->frequency_hz)
		event->frequency_hz = frequency_hz;
	if (!event->count && !event->frequency_hz)
		event->count = event->usual_count;
	/*
	 * Software events come in bursts. At a frequency their periods swing widely, and a sample
	 * states the next one and not its own, so a frequency only scales their count.
	 */
	if (!event->count && event->usual_count && !event->by_ibs && !event->encodings.at->core_pmu)
		event->count =
			(event->usual_count * DEFAULT_FREQUENCY_HZ / event->frequency_hz) | 1;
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
	// The limit holds for each tick, so a mean rate that is near it gets throttled.
	long safe = MAX(most / 2, 1);
	if (!event->frequency_hz && safe < usual)
		strings_add(notes, "kernel.perf_event_max_sample_rate limits sampling to %ld Hz.",
			    safe);
	if (!event->frequency_hz)
		event->frequency_hz = MIN(usual, safe);
	// The kernel would do the same; this way the period is known.
	if (event->nanoseconds)
		event->count = NS_PER_S / event->frequency_hz;
	return event->count && event->count < event->minimum_count
		       ? error_new("the clock cannot tick at %u Hz; use -F %" PRIu64 " or less",
				   event->frequency_hz, NS_PER_S / event->minimum_count)
		       : NULL;
}

// `failure` is an errno, or 0 if the PMU takes the event and gives no samples.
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
			event->name,
			failure ? strerror(failure) : "the hypervisor passes no interrupts on");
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
	if (try_most_precise_on_ibs(machine, event))
		return NULL;
	TRY(precision_settle(machine, event));
	int failure = try_event(machine, event);
	if (event->may_be_clock && (!event->precise || event->precise > PRECISE_HIGHEST) &&
	    (failure || probe_finds_silent(machine, event)))
		return use_clock(machine, event, failure, notes);
	if (failure)
		return explain(machine, event, failure);
	cores_note_missing(machine, event, notes);
	return NULL;
}

double event_sample_rate(const struct event *event)
{
	return event->count ? event->rate / (double)event->count : event->frequency_hz;
}
