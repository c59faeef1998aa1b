// SPDX-License-Identifier: GPL-2.0-or-later
/* Turns a parsed event into attrs that this kernel accepts, by asking it. */
#pragma once

#include "libop/event/event.h"

/*
 * Completes the event's attrs for sampling, but for the size of the stack copy, and tries them on
 * this process. The event may change: to user mode only, or from cycles to the clock. What the
 * user should know of that is added to the notes. `frequency_hz` is 0 for the default.
 */
struct error *event_prepare(const struct machine *machine, struct event *event,
			    uint32_t frequency_hz, string_vec *notes);
// The attr of the event that must lead an encoding's group.
struct perf_event_attr encoding_leader(const struct encoding *encoding);
// About how many samples it yields in a second on one busy CPU.
double event_sample_rate(const struct event *event);
// Sets what all the attrs that share a ring must agree on.
void sampling_set_common(struct perf_event_attr *attr);
// Asks for a copy of the user stack, of that size if a record can hold it.
void sampling_set_stack_copy(struct perf_event_attr *attr, size_t bytes);
