// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/sampling.h"

#include <errno.h>
#include <inttypes.h>

#include "libop/arch/x86.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/event/access.h"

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

// Returns 0 or an errno.
static int try_encoding(const struct event *event, struct encoding *encoding)
{
	fill_attr(event, &encoding->attr);
	while (!perf_can_open(&encoding->attr, 0,
			      encoding->cpus.count ? (int)encoding->cpus.at[0] : -1)) {
		if (event->precise <= 3 || !encoding->attr.precise_ip || errno == EACCES)
			return errno;
		encoding->attr.precise_ip--;
	}
	return 0;
}

// Kinds of core that lack the event are left out, as long as one has it.
static int try_event(struct event *event, string_vec *notes)
{
	int failure = 0;
	size_t kept = 0;
	for (size_t i = 0; i < event->encodings.count; i++) {
		struct encoding tried = event->encodings.at[i];
		int result = try_encoding(event, &tried);
		if (result) {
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
	if (!event->count && !event->frequency_hz && event->every_one)
		event->count = 1;
	if (event->count) {
		event->frequency_hz = 0;
		return NULL;
	}
	long most = file_read_number(100000, "/proc/sys/kernel/perf_event_max_sample_rate");
	if (event->frequency_hz > most)
		return error_new(
			"%u Hz is above this kernel's limit; use -F %ld, or raise kernel.perf_event_max_sample_rate with sysctl",
			event->frequency_hz, most);
	if (!event->frequency_hz && most < DEFAULT_FREQUENCY_HZ)
		strings_add(notes, "kernel.perf_event_max_sample_rate limits sampling to %ld Hz.",
			    most);
	if (!event->frequency_hz)
		event->frequency_hz = MIN(DEFAULT_FREQUENCY_HZ, most);
	// The kernel would do the same; this way the period is known.
	if (event->nanoseconds)
		event->count = NS_PER_S / event->frequency_hz;
	return event->count && event->count < event->minimum_count
		       ? error_new("the clock cannot tick at %u Hz; use -F %" PRIu64 " or less",
				   event->frequency_hz, NS_PER_S / event->minimum_count)
		       : NULL;
}

static struct error *use_clock(const struct machine *machine, struct event *event,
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
	clock.description = reconcat(clock.description, clock.description, "; in place of ",
				     event->name, ", as there is no PMU", NULL);
	if (!equal(event->name, "cycles"))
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
	int failure = event->in_kernel && !event->kernel ? EINVAL : try_event(event, notes);
	if ((failure == EACCES || failure == EPERM) && event->kernel && event->user &&
	    !event->in_kernel) {
		event->kernel = false;
		failure = try_event(event, notes);
	}
	if (failure && event->may_be_clock)
		return use_clock(machine, event, notes);
	return failure ? access_explain(machine, event, failure) : NULL;
}

double event_sample_rate(const struct event *event)
{
	return event->count ? event->rate / (double)event->count : event->frequency_hz;
}
