// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The hardware's events for --memory: AMD's IBS op, or Intel's PEBS loads and stores. sysfs lists
 * them also where this user may not have them, or where a hypervisor keeps them from working. So
 * they are tried, and what cannot be had is a note and no error: the caller has the timer left.
 */
#pragma once

#include "libop/event/event.h"

struct memory_request {
	unsigned least_latency; // of the loads to sample, in cycles; 0 for the default
	uint32_t frequency_hz;	// 0 for the default
};

/*
 * Appends them, prepared, to events that are prepared. One that is there already, by the user's
 * choice, serves as it is. `ret` tells whether the hardware samples loads.
 */
struct error *memory_events_add(const struct machine *machine, struct memory_request request,
				event_vec *events, string_vec *notes, bool *ret);
