// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/probe.h"

#include <sched.h>
#include <sys/mman.h>

#include "libop/base/clock.h"
#include "libop/event/access.h"
#include "libop/event/cores.h"
#include "libop/event/counting.h"

// Time for hundreds of samples, of which the event must have a counter for half.
#define PROBE_NS (30 * NS_PER_MS)

enum { PROBE_PERIOD = 100000, STORES_A_LOOK = 1000 };

// Stores, for PEBS, until there is a record in the ring or the time is up.
static bool waits_in_vain(const struct perf_event_mmap_page *header)
{
	for (uint64_t end_ns = monotonic_ns() + PROBE_NS; monotonic_ns() < end_ns;) {
		for (volatile int stores = 0; stores < STORES_A_LOOK; stores++)
			continue;
		if (__atomic_load_n(&header->data_head, __ATOMIC_RELAXED))
			return false;
	}
	return true;
}

// Whatever keeps the probe from being made is no evidence against the event.
static bool is_silent_on(const struct encoding *encoding, int cpu)
{
	struct perf_event_attr attr = encoding->attr;
	attr.sample_type = attr.sample_regs_user = attr.sample_regs_intr = 0;
	attr.freq = attr.disabled = 0;
	attr.sample_period = PROBE_PERIOD;
	attr.wakeup_events = 1; // or else PEBS would hold its records back
	attr.read_format = COUNT_READ_FORMAT;
	autoclose int fd = perf_open(&attr, encoding->whole_cpu ? -1 : 0, cpu, -1);
	size_t size = 2 * (size_t)getpagesize();
	void *ring = fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return false;
	struct count_reading reading;
	bool is_silent = waits_in_vain(ring) && sched_getcpu() == cpu &&
			 read(fd, &reading, sizeof(reading)) == sizeof(reading) &&
			 reading.running_ns >= PROBE_NS / 2;
	munmap(ring, size);
	return is_silent;
}

bool probe_finds_silent(const struct machine *machine, const struct event *event)
{
	if (!machine->virtual || !event->is_ceaseless || !event->user)
		return false;
	int cpu = sched_getcpu();
	vec_each (encoding, &event->encodings)
		if (encoding_serves(encoding, cpu))
			return is_silent_on(encoding, cpu);
	return false;
}
