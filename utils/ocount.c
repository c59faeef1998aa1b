// SPDX-License-Identifier: GPL-2.0-or-later
/* ocount: counts events for a command, for running tasks, or for CPUs. */
#include "libop/base/text.h"
#include "utils/cli.h"
#include "utils/count_run.h"
#include "utils/descriptors.h"
#include "utils/supervise.h"

enum { INTERVAL_STEP_MS = 100, LONGEST_INTERVAL_MS = 7 * 86400 * 1000 };
enum { KEY_DETACH = 0x100 };

struct options {
	struct count_plan plan;
	bool has_scope, by_cpu, by_thread;
};

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "What to count, if not a command:", 1},
	{"system-wide", 's', NULL, 0, "All CPUs", 0},
	{"cpu-list", 'C', "CPUS", 0, "These CPUs, such as 0,2,4-7", 0},
	{"process-list", 'p', "PIDS", 0,
	 "These processes, with their threads and the children that they start", 0},
	{"thread-list", 'r', "TIDS", 0, "These threads alone", 0},
	{NULL, 0, NULL, 0, "Events:", 2},
	{"events", 'e', "LIST", 0,
	 "NAME[:UNITMASK[:KERNEL[:USER]]], separated by commas (default: cycles, or without a PMU, software events)",
	 0},
	{NULL, 0, NULL, 0, "Output:", 3},
	{"separate-cpu", 'c', NULL, 0, "A row for each CPU; with -s or -C", 0},
	{"separate-thread", 't', NULL, 0, "A row for each thread; with -p or -r", 0},
	{"time-interval", 'i', "MS[:N]", 0,
	 "Print the increase every MS milliseconds, rounded to 100; stop counting after N times",
	 0},
	{"brief-format", 'b', NULL, 0, "Write CSV", 0},
	{"output-file", 'f', "FILE", 0, "Write the results to FILE", 0},
	{"detach", KEY_DETACH, "PID", 0,
	 "Have the ocount with this process id write its results, and leave its command running",
	 0},
	{"verbose", 'V', NULL, 0, "Say how each event is encoded, and where it is counted", 0},
	{NULL, 'h', NULL, OPTION_HIDDEN, NULL, 0},
	{NULL, 'u', NULL, OPTION_HIDDEN, NULL, 0},
	{0},
};

static void set_scope(struct options *options, enum scope scope)
{
	if (options->has_scope && options->plan.scope != scope)
		cli_check(error_new(
			"choose one of --system-wide, --cpu-list, --process-list, --thread-list and a command; to count for a fixed time, add -i MS:1"));
	options->has_scope = true;
	options->plan.scope = scope;
}

static void add_ids(struct options *options, enum scope scope, const char *option, const char *list)
{
	id_vec *ids = &options->plan.ids;
	size_t before = ids->count;
	autostrings string_vec words = {0};
	set_scope(options, scope);
	if (scope != SCOPE_CPUS)
		strings_split(&words, list, ",");
	vec_each (word, &words)
		vec_push(ids, cli_number(option, *word, 1, INT32_MAX));
	if ((scope == SCOPE_CPUS && !text_to_cpus(list, ids)) || ids->count == before)
		cli_check(error_new("%s wants a list such as %s, not '%s'", option,
				    scope == SCOPE_CPUS ? "0,2,4-7" : "1234,1240", list));
}

static void set_interval(struct count_plan *plan, const char *argument)
{
	autofree char *copy = xstrdup(argument);
	char *times = copy;
	uint64_t ms = cli_number("--time-interval", strsep(&times, ":"), 1, LONGEST_INTERVAL_MS);
	plan->text.interval_ms =
		MAX((ms + INTERVAL_STEP_MS / 2) / INTERVAL_STEP_MS, 1) * INTERVAL_STEP_MS;
	plan->most_intervals =
		times ? cli_number("the N of --time-interval", times, 1, INT32_MAX) : 0;
}

static struct error *check_options(const struct options *options)
{
	enum scope scope = options->plan.scope;
	if (!options->has_scope)
		return error_new(
			"name a command to count, or use --system-wide, --cpu-list, --process-list or --thread-list");
	if (options->by_cpu && scope != SCOPE_SYSTEM && scope != SCOPE_CPUS)
		return error_new("--separate-cpu needs --system-wide or --cpu-list");
	if (options->by_thread && scope != SCOPE_PROCESSES && scope != SCOPE_THREADS)
		return error_new("--separate-thread needs --process-list or --thread-list");
	return NULL;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	struct count_plan *plan = &options->plan;
	switch (key) {
	case 's':
		set_scope(options, SCOPE_SYSTEM);
		break;
	case 'C':
		add_ids(options, SCOPE_CPUS, "--cpu-list", argument);
		break;
	case 'p':
		add_ids(options, SCOPE_PROCESSES, "--process-list", argument);
		break;
	case 'r':
		add_ids(options, SCOPE_THREADS, "--thread-list", argument);
		break;
	case 'e':
		strings_add(&plan->events, "%s", argument);
		break;
	case 'c':
		plan->text.by_place = options->by_cpu = true;
		break;
	case 't':
		plan->text.by_place = options->by_thread = true;
		break;
	case 'i':
		set_interval(plan, argument);
		break;
	case 'b':
		plan->text.brief = true;
		break;
	case 'f':
		plan->output = argument;
		break;
	case KEY_DETACH:
		supervise_detach(argument);
	case 'V':
		plan->verbose = true;
		break;
	case 'h':
	case 'u':
		argp_state_help(state, stdout,
				key == 'h' ? ARGP_HELP_STD_HELP
					   : ARGP_HELP_USAGE | ARGP_HELP_EXIT_OK);
		break;
	case ARGP_KEY_ARG:
		set_scope(options, SCOPE_COMMAND);
		plan->command = state->argv + state->next - 1;
		state->next = state->argc;
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "COMMAND [ARGUMENT...]\n-s | -C CPUS | -p PIDS | -r TIDS",
		.doc = "Count events for a command, for running processes or threads, or for CPUs.\v"
		       "Without a command, SIGINT ends the count. ophelp lists the events.",
	};
	struct options options = {0};
	descriptors_reserve_standard();
	cli_parse(&argp, argc, argv, ARGP_IN_ORDER, &options);
	int status = cli_report(check_options(&options)) ?: count_run(&options.plan);
	vec_free(&options.plan.ids);
	strings_free(&options.plan.events);
	return status;
}
