// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/pmu.h"

#include <inttypes.h>

#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/event/cpu_type.h"

#define DEVICES "%s/bus/event_source/devices"

void pmu_list(const struct machine *machine, const char *pmu, const char *directory,
	      string_vec *names)
{
	file_list(names, DEVICES "/%s/%s", machine->sysfs, pmu ? pmu : "",
		  directory ? directory : "");
}

char *pmu_read(const struct machine *machine, const char *pmu, const char *directory,
	       const char *name)
{
	const char *described = machine->type ? cpu_type_file(machine->type, pmu, name) : NULL;
	if (described)
		return xstrdup(described);
	return file_read_text(DEVICES "/%s/%s/%s", machine->sysfs, pmu, directory, name);
}

bool pmu_has(const struct machine *machine, const char *pmu, const char *directory,
	     const char *name)
{
	autofree char *text = pmu_read(machine, pmu, directory, name);
	return text;
}

long pmu_type(const struct machine *machine, const char *pmu)
{
	autofree char *text = pmu_read(machine, pmu, ".", "type");
	return text && *text ? strtol(text, NULL, 10) : -1;
}

void pmu_cpus(const struct machine *machine, const char *pmu, id_vec *cpus)
{
	autofree char *list = pmu_read(machine, pmu, ".", "cpus");
	if (list)
		text_to_cpus(list, cpus);
}

static __u64 *config_word(struct perf_event_attr *attr, const char *name)
{
	if (equal(name, "config"))
		return &attr->config;
	if (equal(name, "config1"))
		return &attr->config1;
	return equal(name, "config2") ? &attr->config2 : NULL;
}

static struct error *unknown_term(const struct machine *machine, const char *pmu, const char *term)
{
	autostrings string_vec terms = {0};
	pmu_list(machine, pmu, "format", &terms);
	pmu_list(machine, pmu, "events", &terms);
	autofree char *known = strings_join(&terms, ", ");
	return error_new("the PMU %s has no term or event '%s' here; it has: %s", pmu, term,
			 *known ? known : "config, config1, config2");
}

struct error *pmu_set_term(const struct machine *machine, const char *pmu, const char *term,
			   uint64_t value, struct perf_event_attr *attr)
{
	__u64 *word = config_word(attr, term);
	if (word) {
		*word = value;
		return NULL;
	}
	// Such as "config:0-7,32-35", filled from the low bits up.
	autofree char *format = pmu_read(machine, pmu, "format", term);
	if (!format)
		return unknown_term(machine, pmu, term);
	char *ranges = format;
	autovec id_vec bits = {0};
	word = config_word(attr, strsep(&ranges, ":"));
	if (!word || !ranges || !text_to_cpus(ranges, &bits))
		return error_new("the term %s of the PMU %s is in a field that oplens cannot set",
				 term, pmu);
	if (bits.count < 64 && value >> bits.count)
		return error_new("%s=%" PRIu64 " is too large: the most is %" PRIu64, term, value,
				 (UINT64_C(1) << bits.count) - 1);
	vec_each (bit, &bits) {
		*word = (*word & ~(UINT64_C(1) << *bit % 64)) | (value & 1) << *bit % 64;
		value >>= 1;
	}
	return NULL;
}

uint64_t pmu_get_term(const struct machine *machine, const char *pmu, const char *term,
		      const struct perf_event_attr *attr)
{
	uint64_t value = 0;
	for (uint64_t bit = 1; bit; bit <<= 1) {
		struct perf_event_attr probe = {0};
		struct error *too_wide = pmu_set_term(machine, pmu, term, bit, &probe);
		error_free(too_wide);
		if (too_wide)
			break;
		if ((probe.config & attr->config) || (probe.config1 & attr->config1) ||
		    (probe.config2 & attr->config2))
			value |= bit;
	}
	return value;
}

static struct error *apply_terms(const struct machine *machine, const char *pmu, const char *terms,
				 bool nested, struct perf_event_attr *attr)
{
	autostrings string_vec list = {0};
	strings_split(&list, terms, ",");
	vec_each (item, &list) {
		char *text = *item, *term = text_trim(strsep(&text, "="));
		autofree char *named =
			text || nested ? NULL : pmu_read(machine, pmu, "events", term);
		uint64_t value = 1;
		if (text && !text_to_u64(text_trim(text), &value))
			return error_new("the term %s wants a number, not '%s'", term, text);
		if (named) {
			TRY(apply_terms(machine, pmu, named, true, attr));
		} else if (equal(term, "period") || equal(term, "freq")) {
			attr->freq = equal(term, "freq");
			attr->sample_period = value;
		} else {
			TRY(pmu_set_term(machine, pmu, term, value, attr));
		}
	}
	return NULL;
}

struct error *pmu_encode(const struct machine *machine, const char *pmu, const char *terms,
			 struct perf_event_attr *attr)
{
	long type = pmu_type(machine, pmu);
	if (type < 0) {
		autostrings string_vec pmus = {0};
		pmu_list(machine, NULL, NULL, &pmus);
		autofree char *known = strings_join(&pmus, ", ");
		return error_new("this %s has no PMU '%s'; it has: %s",
				 machine->virtual ? "virtual machine" : "machine", pmu, known);
	}
	attr->type = type;
	return apply_terms(machine, pmu, terms, false, attr);
}
