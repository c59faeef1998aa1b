// SPDX-License-Identifier: GPL-2.0-or-later
/* OProfile's CPU types: machines that are only described, so that their events can be listed. */
#pragma once

#include "libop/base/error.h"
#include "libop/event/machine.h"

/*
 * For one of OProfile's CPU types. It binds libpfm4 to that type for the whole process, so
 * call it before any event is parsed. On failure the caller still calls machine_deinit.
 */
struct error *machine_init_type(struct machine *machine, const char *type);
// What sysfs would hold on such a machine, or NULL.
const char *cpu_type_file(const struct cpu_type *type, const char *pmu, const char *name);
// libpfm4's name for its core PMU, or NULL.
const char *cpu_type_model(const struct cpu_type *type);
