// SPDX-License-Identifier: GPL-2.0-or-later
/* What the exports share: the names of events and units, a title, and what they refuse. */
#pragma once

#include "libop/report/view.h"

#define EXPORT_CREATOR "oplens " PACKAGE_VERSION

// Appends a distinct name for each event that is shown. A `word` has only letters, digits and '_'.
void export_event_names(const struct query *query, bool word, string_vec *names);
// "nanoseconds", "bytes", or else the given name for a number of events.
const char *export_unit(const struct series *series, const char *events);
// The command that was profiled, or else "profile".
const char *export_title(const struct query *query);
// For a format that holds every stack, which --threshold would leave with wrong totals.
struct error *export_refuse_threshold(const struct view *view);
