// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/machine.h"

#include <sys/utsname.h>

#include <sys/stat.h>

#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/event/pmu.h"
#include "libop/profile/profile.h"

static double cpuinfo_number(const char *cpuinfo, const char *key)
{
	autofree char *text = file_read_field(cpuinfo, key);
	return text ? strtod(text, NULL) : 0;
}

void machine_init(struct machine *machine, const char *sysfs, const char *cpuinfo)
{
	autofree char *vendor = file_read_field(cpuinfo, "vendor_id"),
		      *flags = file_read_field(cpuinfo, "flags");
	*machine = (struct machine){
		.sysfs = xstrdup(sysfs),
		.cpu_name = file_read_field(cpuinfo, "model name"),
		.amd = vendor && (equal(vendor, "AuthenticAMD") || equal(vendor, "HygonGenuine")),
		.virtual = flags && strstr(flags, "hypervisor"),
		.family = (unsigned)cpuinfo_number(cpuinfo, "cpu family"),
		.model = (unsigned)cpuinfo_number(cpuinfo, "model"),
		.mhz = cpuinfo_number(cpuinfo, "cpu MHz"),
	};
	if (!machine->cpu_name)
		machine->cpu_name = xstrdup("unknown CPU");
	autostrings string_vec pmus = {0};
	pmu_list(machine, NULL, NULL, &pmus);
	vec_each (pmu, &pmus)
		if (equal(*pmu, "cpu") ||
		    (starts_with(*pmu, "cpu_") && pmu_has(machine, *pmu, ".", "cpus")))
			strings_add(&machine->core_pmus, "%s", *pmu);
}

void machine_init_here(struct machine *machine)
{
	const char *sysfs = getenv("SYSFS_PATH"), *cpuinfo = getenv("OPLENS_CPUINFO");
	machine_init(machine, sysfs ? sysfs : "/sys", cpuinfo ? cpuinfo : "/proc/cpuinfo");
}

void machine_deinit(struct machine *machine)
{
	free(machine->sysfs);
	free(machine->cpu_name);
	strings_free(&machine->core_pmus);
}

void machine_add_facts(const struct machine *machine, struct profile *profile)
{
	struct utsname system = {0};
	uname(&system);
	autofree char *mhz = format_text("%g", machine->mhz);
	profile_add_fact(profile, FACT_HOST, system.nodename);
	profile_add_fact(profile, FACT_KERNEL, system.release);
	profile_add_fact(profile, FACT_CPU, machine->cpu_name);
	if (machine->mhz)
		profile_add_fact(profile, FACT_MHZ, mhz);
}

void machine_online_cpus(const struct machine *machine, id_vec *cpus)
{
	autofree char *list = file_read_text("%s/devices/system/cpu/online", machine->sysfs);
	if (list && text_to_cpus(list, cpus) && cpus->count)
		return;
	cpus->count = 0;
	for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
		vec_push(cpus, cpu);
}

uint64_t machine_cpu_incarnation(const struct machine *machine, uint32_t cpu)
{
	// The kernel makes this directory anew each time.
	autofree char *path =
		format_text("%s/devices/system/cpu/cpu%u/topology", machine->sysfs, cpu);
	struct stat status;
	return stat(path, &status) == 0 ? status.st_ino : 0;
}

char *machine_tracepoints(const struct machine *machine)
{
	for (int old = 0; old < 2; old++) {
		autofree char *path = format_text("%s/kernel/%stracing/events", machine->sysfs,
						  old ? "debug/" : "");
		if (access(path, R_OK | X_OK) == 0)
			return take(path);
	}
	return NULL;
}
