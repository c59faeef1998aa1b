// SPDX-License-Identifier: GPL-2.0-or-later
/* The events whose samples describe one instruction in detail: AMD's IBS, and Intel's PEBS. */
#pragma once

#include "libop/event/event.h"

// Encodes an IBS derived event, whose count and mask have been parsed.
struct error *hardware_encode_ibs(const struct machine *machine, struct event *event,
				  enum ibs_event derived);
// Notices an event that is IBS or a PEBS memory event, however it was spelt, and completes it.
struct error *hardware_recognise(const struct machine *machine, struct event *event);
// Makes one hardware event of two on the same IBS unit.
struct error *hardware_merge_ibs(struct event *into, struct event *other);
// The IBS of this machine.
struct ibs_cpu hardware_ibs_cpu(const struct machine *machine);
// Whether it has IBS op sampling or PEBS loads.
bool hardware_samples_memory(const struct machine *machine);
// Appends the events that sample memory accesses best. `least_latency` is in cycles; 0 for the
// default.
struct error *hardware_add_memory_events(const struct machine *machine, unsigned least_latency,
					 event_vec *events, string_vec *notes);
