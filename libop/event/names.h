// SPDX-License-Identifier: GPL-2.0-or-later
/* The names of events: OProfile's, perf's, those in sysfs, tracepoints, and libpfm4's. */
#pragma once

#include "libop/event/event.h"

// Fills in the encodings and description of an event whose mask has been parsed.
struct error *event_encode_name(const struct machine *machine, struct event *event,
				const char *name);

// Appends every name that may be an event here, tracepoints aside. Not all will open.
void event_list_names(const struct machine *machine, string_vec *names);
void event_list_tracepoints(const struct machine *machine, string_vec *names);
// perf's name for a generic event, or NULL.
const char *event_generic_name(uint32_t type, uint64_t config);
// OProfile's number for one of its names, or -1.
long event_oprofile_number(const char *name);
