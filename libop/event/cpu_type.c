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
#define CPU_TYPE(...) {__VA_ARGS__},
#include "events/cpu_types.def"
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
