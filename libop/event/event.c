// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/event.h"

#include <ctype.h>
#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/event/hardware.h"
#include "libop/event/names.h"
#include "libop/event/pmu.h"

void event_deinit(struct event *event)
{
	vec_each (encoding, &event->encodings)
		vec_free(&encoding->cpus);
	vec_free(&event->encodings);
	free(event->name);
	free(event->description);
	free(event->mask_name);
	*event = (struct event){0};
}

void events_free(event_vec *events)
{
	vec_each (event, events)
		event_deinit(event);
	vec_free(events);
}

struct encoding *event_add_encoding(struct event *event, const struct machine *machine,
				    const char *pmu)
{
	struct encoding encoding = {.attr.size = sizeof(encoding.attr)};
	if (pmu)
		pmu_cpus(machine, pmu, &encoding.cpus);
	vec_each (core, &machine->core_pmus)
		if (pmu && equal(pmu, *core))
			encoding.core_pmu = *core;
	vec_push(&event->encodings, encoding);
	return &event->encodings.at[event->encodings.count - 1];
}

// perf's suffixes: u and k for the modes, p to ppp and P for precision.
static bool apply_modifiers(struct event *event, const char *text)
{
	if (!*text || text[strspn(text, "ukpP")])
		return false;
	if (strpbrk(text, "uk")) {
		event->user = strchr(text, 'u');
		event->kernel = strchr(text, 'k');
	}
	for (; *text; text++)
		event->precise += *text == 'P' ? PRECISE_HIGHEST + 1 : *text == 'p';
	return true;
}

static struct error *parse_mode(const char *text, const char *mode, bool *ret)
{
	if (*text && !equal(text, "0") && !equal(text, "1"))
		return error_new("the %s field must be 0 or 1, not '%s'", mode, text);
	*ret = *text != '0';
	return NULL;
}

// [count:]mask:kernel:user, of which any may be empty or left out.
static struct error *parse_fields(struct event *event, char *fields, bool counts)
{
	const char *field = counts ? strsep(&fields, ":") : NULL;
	if (field && *field &&
	    (!text_to_u64(field, &event->count) || !event->count || event->count > INT64_MAX))
		return error_new("the count must be a number above 0, not '%s'", field);
	field = strsep(&fields, ":");
	event->mask_given = field && *field;
	if (event->mask_given && !isdigit((unsigned char)*field))
		event->mask_name = xstrdup(field);
	else if (event->mask_given && !text_to_u64(field, &event->unit_mask))
		return error_new("the unit mask must be a number or a name, not '%s'", field);
	event->modes_given = fields;
	if (fields)
		TRY(parse_mode(strsep(&fields, ":"), "kernel", &event->kernel));
	if (fields)
		TRY(parse_mode(strsep(&fields, ":"), "user", &event->user));
	if (fields)
		return error_new("it has too many fields; the form is name%s:unitmask:kernel:user",
				 counts ? ":count" : "");
	return NULL;
}

// A name may hold colons. It ends before the first field that is a number or empty.
static char *find_fields(char *spec)
{
	char *last_slash = strrchr(spec, '/');
	for (char *colon = last_slash ? last_slash : spec; (colon = strchr(colon, ':')); colon++) {
		if (colon[1] == ':' && isalpha((unsigned char)colon[2]) &&
		    strchr(spec, ':') == colon && islower((unsigned char)*spec) &&
		    isupper((unsigned char)colon[2]))
			colon++; // libpfm4's pmu::EVENT
		else if (!colon[1] || colon[1] == ':' || isdigit((unsigned char)colon[1]))
			return colon;
	}
	return NULL;
}

static struct error *encode_pmu_event(const struct machine *machine, struct event *event,
				      char *text)
{
	char *pmu = strsep(&text, "/"), *terms = strsep(&text, "/");
	if (!text || (*text && !apply_modifiers(event, text + (*text == ':'))))
		return error_new("the form is pmu/term=value,.../, followed by any of u, k and p");
	event->description = format_text("Event of the PMU %s", pmu);
	struct perf_event_attr *attr = &event_add_encoding(event, machine, pmu)->attr;
	TRY(pmu_encode(machine, pmu, terms, attr));
	if (attr->freq)
		event->frequency_hz = MIN(attr->sample_freq, UINT32_MAX);
	else if (attr->sample_period)
		event->count = attr->sample_period;
	return NULL;
}

static struct error *parse_event(const struct machine *machine, const char *spec, bool counts,
				 struct event *event)
{
	*event = (struct event){.kernel = true, .user = true, .rate = 1e9};
	autofree char *text = xstrdup(spec);
	char *fields = find_fields(text);
	if (fields) {
		*fields++ = 0;
		TRY(parse_fields(event, fields, counts));
	}
	event->name = xstrdup(text);
	if (strchr(text, '/')) {
		TRY(encode_pmu_event(machine, event, text));
	} else {
		char *suffix = strrchr(text, ':');
		if (suffix && apply_modifiers(event, suffix + 1))
			*suffix = 0;
		TRY(event_encode_name(machine, event, text));
	}
	if (!event->kernel && !event->user) // by its fields, or by libpfm4's modifiers
		return error_new("it leaves out both the kernel and user mode");
	TRY(hardware_recognise(machine, event));
	if (event->count && event->count < event->minimum_count)
		return error_new("the count must be at least %" PRIu64, event->minimum_count);
	return NULL;
}

// Reports tell events apart by name and mask.
static struct error *distinguish(event_vec *events, struct event *event)
{
	vec_each (other, events) {
		if (!equal(other->name, event->name) || other->unit_mask != event->unit_mask)
			continue;
		if (other->kernel == event->kernel && other->user == event->user)
			return error_new("it is given twice");
		event->name = reconcat(event->name, event->name, ":", event->user ? "u" : "",
				       event->kernel ? "k" : "", NULL);
		return distinguish(events, event);
	}
	return NULL;
}

struct error *events_add(event_vec *events, struct event *event)
{
	vec_each (other, events) {
		if (event->unit == UNIT_PLAIN || other->unit != event->unit)
			continue;
		TRY(hardware_merge_ibs(other, event));
		event_deinit(event);
		return NULL;
	}
	if (events->count == EVENT_LIMIT)
		return error_new("there are more than %d events; record them in several runs",
				 EVENT_LIMIT);
	TRY(distinguish(events, event));
	vec_push(events, *event);
	*event = (struct event){0};
	return NULL;
}

// The length of the first specification of a list. Commas between slashes belong to it.
static size_t spec_length(const char *list)
{
	size_t length = 0;
	for (bool inside = false; list[length] && (inside || list[length] != ','); length++)
		inside ^= list[length] == '/';
	return length;
}

struct error *events_parse(const struct machine *machine, const char *list, bool counts,
			   event_vec *events)
{
	bool any = false;
	for (size_t length; *list; list += length + (list[length] == ',')) {
		length = spec_length(list);
		autofree char *copy = xstrndup(list, length);
		const char *spec = text_trim(copy);
		if (!*spec)
			continue;
		any = true;
		struct event event;
		struct error *cause = parse_event(machine, spec, counts, &event);
		if (!cause)
			cause = events_add(events, &event);
		if (cause) {
			struct error *error = error_new("event %s: %s", spec, cause->message);
			error_free(cause);
			event_deinit(&event);
			return error;
		}
	}
	return any ? NULL
		   : error_new("the list of events is empty; ophelp lists those that work here");
}

void events_add_default(const struct machine *machine, event_vec *events)
{
	error_free(events_parse(machine, "cycles", true, events));
	events->at[events->count - 1].may_be_clock = true;
}
