// SPDX-License-Identifier: GPL-2.0-or-later
/* The PMUs that the kernel describes in sysfs: their terms, named events and capabilities. */
#pragma once

#include <linux/perf_event.h>

#include "libop/base/error.h"
#include "libop/event/machine.h"

// The names in one of a PMU's directories; with a NULL pmu, the PMUs.
void pmu_list(const struct machine *machine, const char *pmu, const char *directory,
	      string_vec *names);
// The text of a PMU's file, or NULL.
char *pmu_read(const struct machine *machine, const char *pmu, const char *directory,
	       const char *name);
bool pmu_has(const struct machine *machine, const char *pmu, const char *directory,
	     const char *name);
// -1 if there is no such PMU.
long pmu_type(const struct machine *machine, const char *pmu);
// The CPUs that it is limited to; none if it serves all.
void pmu_cpus(const struct machine *machine, const char *pmu, id_vec *cpus);

// Sets the bits of one term, replacing what they were.
struct error *pmu_set_term(const struct machine *machine, const char *pmu, const char *term,
			   uint64_t value, struct perf_event_attr *attr);
// The value of a term, or 0 if the PMU has none of that name.
uint64_t pmu_get_term(const struct machine *machine, const char *pmu, const char *term,
		      const struct perf_event_attr *attr);
// Sets the type, and then terms and named events such as "mem-loads,ldlat=30", from left to right.
struct error *pmu_encode(const struct machine *machine, const char *pmu, const char *terms,
			 struct perf_event_attr *attr);
