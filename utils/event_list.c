// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/event_list.h"

#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/event/counting.h"
#include "libop/event/cpu_type.h"
#include "libop/event/names.h"
#include "libop/event/pfm.h"
#include "libop/event/sampling.h"

enum { LINE_WIDTH = 99 };

// The kernel assigns counters, so to the user an event may have any.
#define ALL_COUNTERS UINT32_MAX

struct listed_event {
	const char *name;
	const struct event *event;
	char *description;
	unit_masks masks;
	uint64_t default_mask;
};

struct error *events_try(const struct machine *machine, const char *list, bool counts,
			 event_vec *events)
{
	autostrings string_vec notes = {0};
	TRY(counts ? events_parse(machine, list, true, events)
		   : events_parse_counted(machine, list, events));
	for (size_t i = 0; !machine->type && i < events->count; i++)
		TRY(counts ? event_prepare(machine, &events->at[i], 0, &notes)
			   : event_prepare_counting(machine, &events->at[i], &notes));
	return NULL;
}

const char *event_unit_name(const struct event *event)
{
	return event->unit == UNIT_IBS_OP      ? "ibs_op"
	       : event->unit == UNIT_IBS_FETCH ? "ibs_fetch"
					       : "";
}

static void write_wrapped(FILE *out, const char *text, int indent)
{
	autostrings string_vec words = {0};
	strings_split(&words, text, " \t\n");
	size_t column = 8;
	fputc('\t', out);
	vec_each (word, &words) {
		autofree char *safe = text_escape(*word, ESCAPE_TERMINAL);
		if (word != words.at && column + 1 + strlen(safe) > LINE_WIDTH)
			column = fprintf(out, "\n%*s", indent, "") - 1;
		else if (word != words.at)
			column += fprintf(out, " ");
		column += fprintf(out, "%s", safe);
	}
	fputc('\n', out);
}

static void write_text(FILE *out, const struct listed_event *listed)
{
	const struct event *event = listed->event;
	text_write(out, listed->name, ESCAPE_TERMINAL);
	fprintf(out, ": (%s%s)\n",
		event->unit == UNIT_PLAIN ? "counter: all" : "ext: ", event_unit_name(event));
	autofree char *text = format_text("%s (min count: %" PRIu64 ")", listed->description,
					  MAX(event->minimum_count, 1));
	write_wrapped(out, text, 8);
	if (listed->masks.count)
		fprintf(out, "\tUnit masks (default 0x%" PRIx64 ")\n\t----------\n",
			listed->default_mask);
	vec_each (mask, &listed->masks) {
		autofree char *line = format_text("0x%02" PRIx64 ": (name=%s) %s", mask->value,
						  mask->name, mask->description);
		write_wrapped(out, line, 14);
	}
}

static void write_attribute(FILE *out, const char *name, const char *value)
{
	autofree char *safe = text_escape(value, ESCAPE_XML);
	fprintf(out, " %s=\"%s\"", name, safe);
}

static void write_xml(FILE *out, const struct listed_event *listed)
{
	const struct event *event = listed->event;
	fputs("<event", out);
	write_attribute(out, "event_name", listed->name);
	write_attribute(out, "desc", listed->description);
	fprintf(out, " counter_mask=\"%u\"", event->unit == UNIT_PLAIN ? ALL_COUNTERS : 0);
	if (event->unit != UNIT_PLAIN)
		write_attribute(out, "ext", event_unit_name(event));
	fprintf(out, " min_count=\"%" PRIu64 "\"%s>\n", MAX(event->minimum_count, 1),
		listed->masks.count ? "" : "/");
	if (!listed->masks.count)
		return;
	fprintf(out, "<unit_masks default=\"%" PRIu64 "\" category=\"%s\">\n", listed->default_mask,
		listed->masks.count == 1 ? "mandatory"
		: event->unit != UNIT_PLAIN || pfm_masks_combine(listed->name, &listed->masks)
			? "bitmask"
			: "exclusive");
	vec_each (mask, &listed->masks) {
		fputs("<unit_mask", out);
		write_attribute(out, "name", mask->name);
		fprintf(out, " mask=\"%" PRIu64 "\"", mask->value);
		write_attribute(out, "desc", mask->description);
		fputs("/>\n", out);
	}
	fputs("</unit_masks>\n</event>\n", out);
}

static void add_ibs_masks(unit_masks *masks)
{
	vec_push(masks, {"ops", "Count dispatched ops; without it, cycles", 0x01, true});
	vec_push(masks, {"memory-log", "Log each memory access in ibs_memaccess.log", 0x02, false});
	vec_push(masks, {"branch-log", "Log each branch's target in ibs_bta.log", 0x04, false});
}

// Some events of PMUs can only be counted.
static void list_if_it_opens(FILE *out, const struct machine *machine, const char *name, bool xml)
{
	struct listed_event listed = {.name = name};
	pfm_list_masks(name, &listed.masks);
	autofree char *spec =
		listed.masks.count ? concat(name, ":", listed.masks.at->name, NULL) : xstrdup(name);
	cleanup(events_free) event_vec events = {0};
	struct error *error = events_try(machine, spec, true, &events);
	if (error && strchr(name, '/')) {
		error_free(error);
		events_free(&events);
		error = events_try(machine, spec, false, &events);
	}
	if (!error) {
		listed.event = events.at;
		if (listed.event->unit == UNIT_IBS_OP)
			add_ibs_masks(&listed.masks);
		vec_each (mask, &listed.masks)
			listed.default_mask |= mask->is_default ? mask->value : 0;
		listed.description = concat(
			listed.event->description, listed.event->kernel ? "" : "; user mode only",
			listed.event->is_counted ? "; for ocount only" : "", NULL);
		(xml ? write_xml : write_text)(out, &listed);
	}
	error_free(error);
	free(listed.description);
	vec_free(&listed.masks);
}

static const char *advice(const struct machine *machine)
{
	if (!machine->core_pmus.count)
		return "This machine has no hardware counters (PMU), so only software events can be sampled.";
	if (!machine->type)
		return "The processor's programming reference explains its hardware events.";
	return cpu_type_model(machine->type) && !pfm_has_model(cpu_type_model(machine->type))
		       ? "The installed libpfm4 does not know this type, so its own events are missing."
		       : "These were not tried on a kernel, which may lack some of the generic events.";
}

void event_list_write(FILE *out, const struct machine *machine, bool xml)
{
	autofree char *title =
		format_text("oprofile: available events for CPU type \"%s\"", machine->cpu_name);
	if (xml) {
		fputs("<help_events schemaversion=\"2.0\">\n<header", out);
		write_attribute(out, "title", title);
		write_attribute(out, "doc", advice(machine));
		fputs("/>\n", out);
	} else {
		text_write(out, title, ESCAPE_TERMINAL);
		fprintf(out,
			"\n\n%s\nA unit mask may be given by its name. 'ophelp --tracepoints' lists those.\n\n",
			advice(machine));
	}
	autostrings string_vec names = {0};
	event_list_names(machine, &names);
	vec_each (name, &names)
		list_if_it_opens(out, machine, *name, xml);
	if (xml)
		fputs("</help_events>\n", out);
}
