// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Precise sampling, which perf's suffixes :p to :ppp ask for, and :P as far as it can be had. Intel
 * does it with PEBS, and AMD with IBS. The kernel's answer is not enough to go by: on some Intel
 * CPUs it accepts events that will never give a sample, and on AMD it calls them unknown.
 */
#pragma once

#include "libop/event/event.h"

/*
 * Call before the event is first opened. Refuses a level that this CPU is known not to give, lowers
 * :P to none in that case, and moves the event to IBS where that takes it.
 */
struct error *precision_settle(const struct machine *machine, struct event *event);
// For an event that the kernel refused, but takes at the lower level `most`.
struct error *precision_explain(const struct machine *machine, const struct event *event, int most);
