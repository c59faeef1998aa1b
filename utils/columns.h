// SPDX-License-Identifier: GPL-2.0-or-later
/* The columns of OProfile's layouts, which run along one axis: events, threads or CPUs. */
#pragma once

#include "utils/report_options.h"

// The axis that `operf -t` or `operf -c` asked for, unless it is merged or narrowed to one.
struct error *columns_recorded_axis(const struct reading *reading, unsigned merge, enum axis *ret);
struct error *columns_check(const struct query *query);
// Whether the session has what --separate asks for.
struct error *columns_check_axis(const struct reading *reading, enum axis axis);
