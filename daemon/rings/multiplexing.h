// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Finds out, for each hardware event and CPU, how long the event had a counter and how long it
 * should have had one.
 *
 * The kernel's time_enabled says the latter only for an event of a whole CPU. That of a task's
 * event also runs while the task is on other CPUs, so all its descriptors show the same total; and
 * from Linux 5.13 to 6.14 it lacks some of the time of children that have ended. The time that the
 * tasks spent on a CPU is therefore taken from the reference, a software event, which never waits.
 * A lone event has no reference, as that would double its descriptors; what it lacks of
 * time_enabled is spread evenly over the CPUs.
 */
#pragma once

#include "daemon/rings/counters.h"
#include "libop/attribute/scaling.h"

// A zeroed one is ready for counters that have not been read.
struct multiplexing {
	// By event: what it was ahead of each clock at the last reading, for having been read
	// later.
	struct head_start {
		uint64_t on_enabled_ns, on_reference_ns;
	} head_starts[EVENT_LIMIT];
};

// Lists the gains since the last call.
void multiplexing_read(struct multiplexing *multiplexing, struct counters *counters,
		       time_gain_vec *ret);
