// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/pfm.h"

#include <inttypes.h>
#include <perfmon/pfmlib.h>

#include "libop/event/cpu_type.h"
#include "libop/event/pmu.h"

// pfm_perf_encode_arg_t, whose header brings a perf_event.h that clashes with the kernel's.
struct encode_argument {
	struct perf_event_attr *attr;
	char **full_name;
	size_t size;
	int index, cpu, flags, padding;
};

static bool describe_event(int index, pfm_event_info_t *ret)
{
	*ret = (pfm_event_info_t){.size = sizeof(*ret)};
	return pfm_get_event_info(index, PFM_OS_NONE, ret) == PFM_SUCCESS;
}

static bool describe_core_pmu(pfm_pmu_t pmu, pfm_pmu_info_t *ret)
{
	*ret = (pfm_pmu_info_t){.size = sizeof(*ret)};
	return pfm_get_pmu_info(pmu, ret) == PFM_SUCCESS && ret->is_present &&
	       ret->type == PFM_PMU_TYPE_CORE;
}

struct error *pfm_encode(const struct machine *machine, struct event *event, const char *name)
{
	autofree char *full = event->mask_name ? format_text("%s:%s", name, event->mask_name)
			      : event->unit_mask
				      ? format_text("%s:0x%" PRIx64, name, event->unit_mask)
				      : xstrdup(name);
	// libpfm4 fills in the attr of its own release, which may be longer than ours.
	union {
		struct perf_event_attr attr;
		char room[512];
	} filled = {.attr.size = sizeof(filled.attr)};
	struct encode_argument argument = {.attr = &filled.attr, .size = sizeof(argument)};
	int result = pfm_initialize();
	if (result == PFM_SUCCESS)
		result = pfm_get_os_event_encoding(full, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
						   &argument);
	pfm_event_info_t info;
	if (result == PFM_ERR_NOTFOUND || result == PFM_ERR_NOTSUPP)
		return error_new("there is no event of that name");
	if (result != PFM_SUCCESS || !describe_event(argument.index, &info))
		return error_new("libpfm4 says: %s", pfm_strerror(result));

	const char *pmu = NULL;
	vec_each (core, &machine->core_pmus)
		if (pmu_type(machine, *core) == filled.attr.type)
			pmu = *core;
	struct perf_event_attr *attr = &event_add_encoding(event, machine, pmu)->attr;
	attr->type = filled.attr.type;
	attr->config = filled.attr.config;
	attr->config1 = filled.attr.config1;
	attr->config2 = filled.attr.config2;
	event->kernel &= !filled.attr.exclude_kernel;
	event->user &= !filled.attr.exclude_user;
	if (event->mask_name && attr->type != PERF_TYPE_HARDWARE)
		event->unit_mask = attr->config >> 8 & 0xff;
	free(event->description);
	event->description = xstrdup(info.desc);
	return NULL;
}

bool pfm_has_model(const char *name)
{
	pfm_pmu_info_t pmu;
	for (pfm_pmu_t id = PFM_PMU_NONE; pfm_initialize() == PFM_SUCCESS && id < PFM_PMU_MAX; id++)
		if (describe_core_pmu(id, &pmu) && equal(pmu.name, name))
			return true;
	return false;
}

void pfm_list_names(const struct machine *machine, string_vec *names)
{
	// Told to assume a model, libpfm4 takes all whose names begin like it.
	const char *only = machine->type ? cpu_type_model(machine->type) : NULL;
	pfm_pmu_info_t pmu;
	pfm_event_info_t event;
	for (pfm_pmu_t id = PFM_PMU_NONE; pfm_initialize() == PFM_SUCCESS && id < PFM_PMU_MAX; id++)
		if (describe_core_pmu(id, &pmu) && (!only || equal(pmu.name, only)))
			for (int index = pmu.first_event; index >= 0;
			     index = pfm_get_event_next(index))
				if (describe_event(index, &event))
					strings_add(names, "%s::%s", pmu.name, event.name);
}

void pfm_list_masks(const char *name, unit_masks *masks)
{
	pfm_event_info_t event;
	if (!strstr(name, "::") || pfm_initialize() != PFM_SUCCESS ||
	    !describe_event(pfm_find_event(name), &event))
		return;
	for (int i = 0; i < event.nattrs; i++) {
		pfm_event_attr_info_t mask = {.size = sizeof(mask)};
		if (pfm_get_event_attr_info(event.idx, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
		    mask.type == PFM_ATTR_UMASK)
			vec_push(masks, {mask.name, mask.desc, mask.code, mask.is_dfl});
	}
}

bool pfm_masks_combine(const char *name, const unit_masks *masks)
{
	for (size_t i = 1; i < masks->count; i++) {
		autofree char *both =
			concat(name, ":", masks->at[0].name, ":", masks->at[i].name, NULL);
		uint64_t codes[8];
		pfm_pmu_encode_arg_t argument = {
			.codes = codes, .size = sizeof(argument), .count = ARRAY_SIZE(codes)};
		if (pfm_get_os_event_encoding(both, PFM_PLM3, PFM_OS_NONE, &argument) !=
		    PFM_SUCCESS)
			return false;
	}
	return true;
}
