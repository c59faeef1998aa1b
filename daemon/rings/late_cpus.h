// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Extends a recording to CPUs that come on line during it.
 *
 * Nothing is prepared for them beforehand: where SMT is switched off, half of all CPUs stay off
 * line, and their rings and events would cost every recording. So such a CPU is unobserved until
 * the next look. That time is counted, and /proc makes up for the forks and mappings that were
 * missed.
 */
#pragma once

#include "daemon/rings/drain.h"
#include "daemon/rings/hotplug.h"
#include "libop/attribute/recorder.h"

struct late_cpus {
	struct hotplug hotplug;
	event_vec *events;
	uint64_t
		started_ns; // on CLOCK_BOOTTIME; a child of the target that is older is not sampled
	id_vec arrivals;    // at the last look
	uint64_t unobserved_ms; // for how long each of those may have been on line by then
};

// Call it before the events are opened. Borrows them.
void late_cpus_init(struct late_cpus *late, const struct machine *machine, event_vec *events,
		    enum target_kind target);
void late_cpus_deinit(struct late_cpus *late);
// Whether any CPU has arrived. If so, call the next two, each once the recorder has caught up.
bool late_cpus_look(struct late_cpus *late);
// Opens events on them, disabled. What fails goes to the recorder's news.
void late_cpus_open(struct late_cpus *late, struct drain *drain, struct recorder *recorder);
// Once those are enabled: counts the time without them, and reads from /proc what it hid.
void late_cpus_make_up(const struct late_cpus *late, struct target target,
		       struct recorder *recorder);
