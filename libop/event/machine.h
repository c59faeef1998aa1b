// SPDX-License-Identifier: GPL-2.0-or-later
/* What this machine says about itself. Nothing is ever refused for the model of its CPU. */
#pragma once

#include "libop/base/vec.h"

struct machine {
	char *sysfs; // /sys, or what SYSFS_PATH names, as for perf
	char *cpu_name;
	bool amd, virtual;
	unsigned family, model;
	double mhz;		     // 0 if unknown
	string_vec core_pmus;	     // "cpu", or one for each kind of core; empty without a PMU
	const struct cpu_type *type; // NULL unless it is only described: see cpu_type.h
};

// Whether it has several kinds of core, each with a PMU of its own.
static inline bool machine_is_hybrid(const struct machine *machine)
{
	return machine->core_pmus.count > 1;
}

void machine_init(struct machine *machine, const char *sysfs, const char *cpuinfo);
// With the usual paths, or those in SYSFS_PATH and OPLENS_CPUINFO.
void machine_init_here(struct machine *machine);
void machine_deinit(struct machine *machine);
struct profile;
void machine_add_facts(const struct machine *machine, struct profile *profile);
void machine_online_cpus(const struct machine *machine, id_vec *cpus);
// A number that changes whenever the CPU comes on line.
uint64_t machine_cpu_incarnation(const struct machine *machine, uint32_t cpu);
// The directory of tracefs's events, or NULL if it is not mounted or not readable.
char *machine_tracepoints(const struct machine *machine);
