// SPDX-License-Identifier: GPL-2.0-or-later
/* ophelp: lists and checks the events that this machine can sample. */
#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/event/access.h"
#include "libop/event/names.h"
#include "libop/event/pfm.h"
#include "libop/event/sampling.h"
#include "utils/cli.h"

enum { LINE_WIDTH = 99 };

struct options {
	int action; // an option's key, or 0 to list
	bool counts;
	string_vec specs;
};

enum { KEY_CALLGRAPH = 0x100 };

static const struct argp_option option_list[] = {
	{"check-events", 'e', NULL, 0,
	 "Check that the events can be sampled, and print a counter number for each", 0},
	{"ignore-count", 'i', NULL, 0, "The events have no count field", 0},
	{"unit-mask", 'u', NULL, 0, "Print the event's unit mask", 0},
	{"extra-mask", 'E', NULL, 0,
	 "Print the event's configuration bits beyond its number and mask", 0},
	{"get-cpu-type", 'r', NULL, 0, "Print the name of the CPU", 0},
	{"get-default-event", 'd', NULL, 0, "Print OProfile's default event", 0},
	{"tracepoints", 't', NULL, 0, "List the tracepoints", 0},
	{"callgraph", KEY_CALLGRAPH, "DEPTH", 0, "No effect: call stacks need no higher counts", 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	if (key == ARGP_KEY_ARG)
		strings_add(&options->specs, "%s", argument);
	else if (key == 'i')
		options->counts = false;
	else if (key > 0 && key < 128 && strchr("euErdt", key))
		options->action = key;
	else if (key != KEY_CALLGRAPH)
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void write_wrapped(const char *text, int indent)
{
	autostrings string_vec words = {0};
	strings_split(&words, text, " \n");
	size_t column = 8;
	putchar('\t');
	vec_each (word, &words) {
		if (word != words.at && column + 1 + strlen(*word) > LINE_WIDTH)
			column = printf("\n%*s", indent, "") - 1;
		else if (word != words.at)
			column += printf(" ");
		column += printf("%s", *word);
	}
	putchar('\n');
}

static const char *unit_name(const struct event *event)
{
	return event->unit == UNIT_IBS_OP      ? "ibs_op"
	       : event->unit == UNIT_IBS_FETCH ? "ibs_fetch"
					       : "";
}

static void write_event(const char *name, const struct event *event, const unit_masks *masks)
{
	printf("%s: (%s%s)\n", name,
	       event->unit == UNIT_PLAIN ? "counter: all" : "ext: ", unit_name(event));
	autofree char *text =
		format_text("%s%s (min count: %" PRIu64 ")", event->description,
			    event->kernel ? "" : "; user mode only", MAX(event->minimum_count, 1));
	write_wrapped(text, 8);
	if (!masks->count)
		return;
	uint64_t usual = 0;
	vec_each (mask, masks)
		usual |= mask->is_default ? mask->value : 0;
	printf("\tUnit masks (default 0x%" PRIx64 ")\n\t----------\n", usual);
	vec_each (mask, masks) {
		autofree char *line = format_text("0x%02" PRIx64 ": (name=%s) %s", mask->value,
						  mask->name, mask->description);
		write_wrapped(line, 14);
	}
}

static struct error *try_events(const struct machine *machine, const char *list, bool counts,
				event_vec *events)
{
	autostrings string_vec notes = {0};

	TRY(events_parse(machine, list, counts, events));
	for (size_t i = 0; i < events->count; i++)
		TRY(event_prepare(machine, &events->at[i], 0, &notes));
	return NULL;
}

static void list_if_it_opens(const struct machine *machine, const char *name)
{
	autovec unit_masks masks = {0};
	pfm_list_masks(name, &masks);
	autofree char *spec = masks.count ? concat(name, ":", masks.at->name, NULL) : xstrdup(name);
	cleanup(events_free) event_vec events = {0};
	struct error *error = try_events(machine, spec, true, &events);
	if (!error && events.at->unit == UNIT_IBS_OP) {
		vec_push(&masks, {"ops", "Count dispatched ops; without it, cycles", 0x01, true});
		vec_push(&masks, {"memory-log", "Log each memory access in ibs_memaccess.log", 0x02,
				  false});
		vec_push(&masks,
			 {"branch-log", "Log each branch's target in ibs_bta.log", 0x04, false});
	}
	if (!error)
		write_event(name, events.at, &masks);
	error_free(error);
}

static struct error *list_events(const struct machine *machine, bool tracepoints)
{
	TRY(access_check(0, -1));
	autostrings string_vec names = {0};
	if (tracepoints) {
		event_list_tracepoints(machine, &names);
		vec_each (name, &names)
			puts(*name);
		return names.count
			       ? NULL
			       : error_new(
					 "tracepoints need root, and tracefs ('mount -t tracefs none /sys/kernel/tracing')");
	}
	printf("oprofile: available events for CPU type \"%s\"\n\n", machine->cpu_name);
	puts(machine->core_pmus.count
		     ? "The processor's programming reference explains its hardware events."
		     : "This machine has no hardware counters (PMU), so only software events can be sampled.");
	puts("A unit mask may be given by its name. 'ophelp --tracepoints' lists those.\n");
	event_list_names(machine, &names);
	vec_each (name, &names)
		list_if_it_opens(machine, *name);
	return NULL;
}

static struct error *check_events(const struct machine *machine, const struct options *options)
{
	TRY(access_check(0, -1));
	autofree char *list = strings_join(&options->specs, ",");
	cleanup(events_free) event_vec together = {0};
	TRY(try_events(machine, list, options->counts, &together));
	int counter = 0;
	vec_each (spec, &options->specs) {
		cleanup(events_free) event_vec events = {0};
		TRY(events_parse(machine, *spec, options->counts, &events));
		vec_each (event, &events) {
			if (event->unit == UNIT_PLAIN)
				printf("%d", counter++);
			printf("%s ", unit_name(event));
		}
	}
	putchar('\n');
	return NULL;
}

static struct error *describe_events(const struct machine *machine, const struct options *options)
{
	if (!options->specs.count || (options->action != 'e' && options->specs.count > 1))
		return error_new("name one event; ophelp alone lists them");
	long number = event_oprofile_number(options->specs.at[0]);
	if (!options->action && number >= 0) {
		printf("%ld\n", number);
		return NULL;
	}
	if (options->action == 'e')
		return check_events(machine, options);
	cleanup(events_free) event_vec events = {0};
	TRY(events_parse(machine, options->specs.at[0], options->counts, &events));
	vec_each (event, &events) {
		const struct perf_event_attr *attr = &event->encodings.at->attr;
		uint64_t selector = attr->type < PERF_TYPE_RAW ? UINT32_MAX : 0xff;
		if (options->action == 'u' && event->mask_name)
			printf("%s", event->mask_name);
		else if (options->action == 'u')
			printf("%" PRIu64, event->unit_mask);
		else
			printf("%llu", attr->config & (options->action == 'E' ? ~(selector | 0xff00)
									      : selector));
	}
	putchar('\n');
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[EVENT...]",
		.doc = "List the events that operf can sample on this machine, for this user.\vGiven an event alone, ophelp prints its number.",
	};
	struct options options = {.counts = true};
	cli_parse(&argp, argc, argv, 0, &options);
	cleanup(machine_deinit) struct machine machine;
	machine_init_here(&machine);
	struct error *error = NULL;
	if (options.action == 'r')
		puts(machine.cpu_name);
	else if (options.action == 'd')
		puts("CPU_CLK_UNHALTED:100000:0:1:1");
	else if (options.action == 't' || (!options.action && !options.specs.count))
		error = list_events(&machine, options.action == 't');
	else
		error = describe_events(&machine, &options);
	strings_free(&options.specs);
	return cli_report(error ? error : cli_close_output(stdout, "the list"));
}
