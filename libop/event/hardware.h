// SPDX-License-Identifier: GPL-2.0-or-later
/* The events whose samples describe one instruction in detail: AMD's IBS, and Intel's PEBS. */
#pragma once

#include "libop/event/event.h"

enum { IBS_LEAST_THRESHOLD = 128, IBS_MOST_THRESHOLD = 2048 }; // of a load's latency, in cycles

// Encodes an IBS derived event, whose count and mask have been parsed.
struct error *hardware_encode_ibs(const struct machine *machine, struct event *event,
				  enum ibs_event derived);
// Notices an event that is IBS or a PEBS memory event, however it was spelt, and completes it.
struct error *hardware_recognise(const struct machine *machine, struct event *event);
// Makes one hardware event of two on the same IBS unit.
struct error *hardware_merge_ibs(struct event *into, struct event *other);
// The IBS of this machine.
struct ibs_cpu hardware_ibs_cpu(const struct machine *machine);
/*
 * AMD's counters cannot sample precisely, but IBS can count cycles or ops in their place. Encodes
 * the event for that, as the kernel would (forward_event_to_ibs), so that it is known to be IBS.
 * False, with the event unchanged, if it is neither of those or there is no IBS.
 */
bool hardware_move_to_ibs(const struct machine *machine, struct event *event);
