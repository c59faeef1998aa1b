// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/cpu_type.h"

enum ibs { NO_IBS, IBS, IBS_OF_ZEN4 };
enum { INTEL_FAMILY = 6 };

static const struct cpu_type {
	const char *name, *title;
	const char *pfm_name;
	unsigned family, model;
	enum ibs ibs;
} types[] = {
	{"timer", "CPU with timer interrupt", NULL, 0, 0, NO_IBS},
	{"x86-64/hammer", "AMD64 processors", "amd64_k8_revg", 0xf, 0x6b, NO_IBS},
	{"x86-64/family10", "AMD64 family10", "amd64_fam10h_istanbul", 0x10, 0x08, IBS},
	{"x86-64/family11h", "AMD64 family11h", "amd64_fam11h_turion", 0x11, 0x03, NO_IBS},
	{"x86-64/family12h", "AMD64 family12h", "amd64_fam12h_llano", 0x12, 0x01, IBS},
	{"x86-64/family14h", "AMD64 family14h", "amd64_fam14h_bobcat", 0x14, 0x01, IBS},
	{"x86-64/family15h", "AMD64 family15h", "amd64_fam15h_interlagos", 0x15, 0x01, IBS},
	{"x86-64/generic", "AMD64 generic", NULL, 0x16, 0x00, NO_IBS},
	{"x86-64/zen", "AMD64 Zen", "amd64_fam17h_zen1", 0x17, 0x01, IBS},
	{"x86-64/zen2", "AMD64 Zen 2", "amd64_fam17h_zen2", 0x17, 0x31, IBS},
	{"x86-64/zen3", "AMD64 Zen 3", "amd64_fam19h_zen3", 0x19, 0x01, IBS},
	{"x86-64/zen4", "AMD64 Zen 4", "amd64_fam19h_zen4", 0x19, 0x11, IBS_OF_ZEN4},
	{"i386/arch_perfmon", "Intel Architectural Perfmon", NULL, INTEL_FAMILY, 0, NO_IBS},
	{"i386/core_2", "Core 2", "core", INTEL_FAMILY, 0x0f, NO_IBS},
	{"i386/atom", "Intel Atom", "atom", INTEL_FAMILY, 0x1c, NO_IBS},
	{"i386/core_i7", "Intel Core/i7", "nhm", INTEL_FAMILY, 0x1a, NO_IBS},
	{"i386/nehalem", "Intel Nehalem microarchitecture", "nhm", INTEL_FAMILY, 0x1a, NO_IBS},
	{"i386/westmere", "Intel Westmere microarchitecture", "wsm", INTEL_FAMILY, 0x25, NO_IBS},
	{"i386/sandybridge", "Intel Sandy Bridge microarchitecture", "snb", INTEL_FAMILY, 0x2a,
	 NO_IBS},
	{"i386/ivybridge", "Intel Ivy Bridge microarchitecture", "ivb", INTEL_FAMILY, 0x3a, NO_IBS},
	{"i386/haswell", "Intel Haswell microarchitecture", "hsw", INTEL_FAMILY, 0x3c, NO_IBS},
	{"i386/broadwell", "Intel Broadwell microarchitecture", "bdw", INTEL_FAMILY, 0x3d, NO_IBS},
	{"i386/skylake", "Intel Skylake microarchitecture", "skl", INTEL_FAMILY, 0x5e, NO_IBS},
	{"i386/icelake", "Intel Ice Lake microarchitecture", "icl", INTEL_FAMILY, 0x7e, NO_IBS},
	{"i386/sapphirerapids", "Intel Sapphire Rapids", "spr", INTEL_FAMILY, 0x8f, NO_IBS},
	{"i386/silvermont", "Intel Silvermont microarchitecture", "slm", INTEL_FAMILY, 0x37,
	 NO_IBS},
	{"i386/goldmont", "Intel Goldmont microarchitecture", "glm", INTEL_FAMILY, 0x5c, NO_IBS},
	{"i386/knightslanding", "Intel Knights Landing", "knl", INTEL_FAMILY, 0x57, NO_IBS},
};

static struct error *unknown_type(const char *name)
{
	autostrings string_vec names = {0};
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		strings_add(&names, "%s", types[i].name);
	autofree char *list = strings_join(&names, ", ");
	return error_new("there is no CPU type '%s'; the types are %s", name, list);
}

struct error *machine_init_type(struct machine *machine, const char *name)
{
	*machine = (struct machine){0};
	const struct cpu_type *type = types;
	while (!equal(type->name, name))
		if (++type == types + ARRAY_SIZE(types))
			return unknown_type(name);
	*machine = (struct machine){.sysfs = xstrdup("/dev/null"), // has nothing under it
				    .cpu_name = xstrdup(type->title),
				    .amd = type->family > INTEL_FAMILY,
				    .family = type->family,
				    .model = type->model,
				    .type = type};
	if (type->family)
		strings_add(&machine->core_pmus, "cpu");
	setenv("LIBPFM_FORCE_PMU", type->pfm_name ? type->pfm_name : "none", 1);
	return NULL;
}

const char *cpu_type_file(const struct cpu_type *type, const char *pmu, const char *name)
{
	// The kernel numbers the PMUs of IBS as it finds them; any free numbers will do.
	static const struct {
		enum ibs from;
		const char *pmu, *name, *text;
	} files[] = {
		{NO_IBS, "cpu", "type", "4"},
		{NO_IBS, "software", "type", "1"},
		{IBS, "ibs_fetch", "type", "10"},
		{IBS, "ibs_fetch", "rand_en", "config:57"},
		{IBS, "ibs_op", "type", "11"},
		{IBS, "ibs_op", "cnt_ctl", "config:19"},
		{IBS_OF_ZEN4, "ibs_fetch", "l3missonly", "config:59"},
		{IBS_OF_ZEN4, "ibs_op", "l3missonly", "config:16"},
		{IBS_OF_ZEN4, "ibs_op", "zen4_ibs_extensions", "1"},
	};
	for (size_t i = 0; type->family && i < ARRAY_SIZE(files); i++)
		if (type->ibs >= files[i].from && equal(pmu, files[i].pmu) &&
		    equal(name, files[i].name))
			return files[i].text;
	return NULL;
}

const char *cpu_type_model(const struct cpu_type *type)
{
	return type->pfm_name;
}
