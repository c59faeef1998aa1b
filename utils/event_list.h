// SPDX-License-Identifier: GPL-2.0-or-later
/* ophelp's list of events, as OProfile's text or XML. */
#pragma once

#include "libop/event/event.h"

// Parses a list and, unless the machine is only described, asks the kernel whether it would open.
struct error *events_try(const struct machine *machine, const char *list, bool counts,
			 event_vec *events);
// "ibs_op", "ibs_fetch", or "" for an event of the ordinary counters.
const char *event_unit_name(const struct event *event);
// Lists the events that pass events_try.
void event_list_write(FILE *out, const struct machine *machine, bool xml);
