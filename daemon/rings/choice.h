// SPDX-License-Identifier: GPL-2.0-or-later
/* Which events a recording samples: those that were named, and those that its options imply. */
#pragma once

#include "daemon/rings/counters.h"

struct sampling_options {
	struct target target;
	string_vec events;     // lists of specifications; none for the default
	uint32_t frequency_hz; // 0 for the default
	bool memory;
	unsigned least_latency; // of the loads that are sampled for that; 0 for the default
	bool waste;
	bool off_cpu;
	bool has_agent;
};

struct choice {
	struct machine machine;
	event_vec events;
	string_vec *notes; // borrowed
};

// Fills in the events, each ready to be opened, and adds to the notes.
struct error *choose_events(struct choice *choice, const struct sampling_options *options);
