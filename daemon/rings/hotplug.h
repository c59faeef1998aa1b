// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Notices CPUs that come on line: an administrator or a hypervisor may switch them, and suspending
 * the machine takes all but one off line.
 *
 * When a CPU goes off line, the kernel ends its whole-CPU events for good and tells nobody. Events
 * of tasks live on. So whoever has events of whole CPUs, or an event for each CPU that was on line
 * at the start, looks for arrivals now and then, and opens events on them.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/event/event.h"

// Why an arrival may have no encoding.
#define HOTPLUG_OTHER_KIND "the events were prepared for other kinds of core; start again"

struct hotplug {
	const struct machine *machine;
	bool sees_returns;   // a CPU arrives each time that it comes on line, not just the first
	struct map served;   // by CPU: 1 more than the incarnation in which it last arrived
	struct map failures; // by CPU: how often it was put back
	uint64_t looked_ns;
};

// Call it before the events are opened. The CPUs that are on line then are no arrivals.
void hotplug_init(struct hotplug *hotplug, const struct machine *machine, bool sees_returns);
void hotplug_deinit(struct hotplug *hotplug);
/*
 * Lists the CPUs that have arrived since the last look, and returns the milliseconds since then.
 * On a machine with several kinds of core, it adds each to the encodings of its kind.
 */
uint64_t hotplug_look(struct hotplug *hotplug, event_vec *events, id_vec *arrivals);
/*
 * Makes a CPU whose events could not be opened arrive again at the next look. Returns whether it is
 * time to tell the user: one failure may only mean that the CPU was still coming, or going again.
 */
bool hotplug_put_back(struct hotplug *hotplug, uint32_t cpu);
