// SPDX-License-Identifier: GPL-2.0-or-later
/* ophelp: lists and checks the events that a machine can sample and count. */
#include <inttypes.h>

#include "libop/arch/arch.h"
#include "libop/base/text.h"
#include "libop/event/access.h"
#include "libop/event/cpu_type.h"
#include "libop/event/names.h"
#include "utils/cli.h"
#include "utils/event_list.h"

struct options {
	int action; // an option's key, or 0 to list
	bool counts, xml;
	const char *cpu_type;
	string_vec specs;
};

enum { KEY_CALLGRAPH = 0x100 };

static const struct argp_option option_list[] = {
	{"check-events", 'e', NULL, 0,
	 "Check that the events can be sampled, and print a counter number for each", 0},
	{"ignore-count", 'i', NULL, 0, "The events are for ocount, and have no count field", 0},
	{"cpu-type", 'c', "TYPE", 0, "Act for another CPU, such as " ARCH_NAME "/family10", 0},
	{"xml", 'X', NULL, 0, "List the events as XML", 0},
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
	else if (key == 'X')
		options->xml = true;
	else if (key == 'c')
		options->cpu_type = argument;
	else if (key > 0 && key < 128 && strchr("euErdt", key))
		options->action = key;
	else if (key == KEY_CALLGRAPH)
		cli_number("--callgraph", argument, 0, INT32_MAX);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static struct error *list_tracepoints(const struct machine *machine)
{
	if (machine->type)
		return error_new("tracepoints are the running kernel's; leave out --cpu-type");
	autostrings string_vec names = {0};
	event_list_tracepoints(machine, &names);
	vec_each (name, &names)
		puts(*name);
	return names.count
		       ? NULL
		       : error_new(
				 "tracepoints need root, and tracefs ('mount -t tracefs none /sys/kernel/tracing')");
}

static struct error *check_events(const struct machine *machine, const struct options *options)
{
	TRY(machine->type ? NULL : access_check(0, -1));
	autofree char *list = strings_join(&options->specs, ",");
	cleanup(events_free) event_vec together = {0};
	TRY(events_try(machine, list, options->counts, &together));
	int counter = 0;
	vec_each (spec, &options->specs) {
		cleanup(events_free) event_vec events = {0};
		TRY(events_parse(machine, *spec, options->counts, &events));
		vec_each (event, &events) {
			if (event->unit == UNIT_PLAIN)
				printf("%d", counter++);
			printf("%s ", event_unit_name(event));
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

static struct error *answer(const struct options *options)
{
	cleanup(machine_deinit) struct machine machine;
	if (options->cpu_type)
		TRY(machine_init_type(&machine, options->cpu_type));
	else
		machine_init_here(&machine);
	if (options->xml && (options->action || options->specs.count))
		return error_new(
			"--xml is a form of the whole list; use it alone, or with --cpu-type");
	if (options->action == 't')
		return list_tracepoints(&machine);
	if (options->action == 'r') {
		text_write(stdout, machine.cpu_name, ESCAPE_TERMINAL);
		putchar('\n');
	} else if (options->action == 'd') {
		puts("CPU_CLK_UNHALTED:100000:0:1:1");
	} else if (options->action || options->specs.count) {
		return describe_events(&machine, options);
	} else {
		TRY(machine.type ? NULL : access_check(0, -1));
		event_list_write(stdout, &machine, options->xml);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[EVENT...]",
		.doc = "List the events that operf and ocount can use on this machine, for this user.\vGiven an event alone, ophelp prints its number.",
	};
	struct options options = {.counts = true};
	cli_parse(&argp, argc, argv, 0, &options);
	struct error *error = answer(&options);
	strings_free(&options.specs);
	return cli_report(error ? error : cli_close_output(stdout, "the list"));
}
