// SPDX-License-Identifier: GPL-2.0-or-later
/* Turns a parsed event into attrs that count without sampling, by asking the kernel. */
#pragma once

#include "libop/event/event.h"

#define COUNT_READ_FORMAT (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

// What a read of such an event gives.
struct count_reading {
	uint64_t value;
	uint64_t enabled_ns; // for a task: how long it ran
	uint64_t running_ns; // how much of that time the event had a counter
};

// As events_parse, for specifications without a count field.
struct error *events_parse_counted(const struct machine *machine, const char *list,
				   event_vec *events);
/*
 * Completes the event's attrs, disabled, and tries them on this process. Unless its modes were
 * given, it may change to user mode only. What the user should know is added to the notes.
 */
struct error *event_prepare_counting(const struct machine *machine, struct event *event,
				     string_vec *notes);
// Appends the default, prepared: cycles, or where those cannot be had, software events.
struct error *events_add_counted_default(const struct machine *machine, event_vec *events,
					 string_vec *notes);
