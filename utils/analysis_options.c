// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/analysis_options.h"

#include "libop/base/text.h"

enum { KEY_REUSE = 0x2000, KEY_CONTEXTS, KEY_REDUNDANCY, KEY_TOLERANCE, KEY_BURSTS, KEY_SAVE };

static void parse_capacities(struct reuse_options *options, const char *list)
{
	autostrings string_vec settings = {0};
	strings_split(&settings, list, ",");
	vec_each (setting, &settings) {
		char *value = strchr(*setting, '=');
		if (!value)
			cli_check(error_new(
				"--reuse wants capacities such as l1i=8192,itlb=64, not '%s'",
				*setting));
		*value++ = 0;
		size_t cache = cli_choice("--reuse", text_trim(*setting), "l1i, l2, l3, itlb");
		options->capacities[cache] = cli_number("--reuse", text_trim(value), 1, INT32_MAX);
	}
}

static void parse_bursts(struct waste_options *options, const char *text)
{
	autostrings string_vec lengths = {0};
	strings_split(&lengths, text, ":,");
	if (lengths.count != 2)
		cli_check(error_new("--bursts wants ON:OFF, two counts of instructions, not '%s'",
				    text));
	options->burst_on = cli_number("--bursts", lengths.at[0], 10000, INT64_MAX);
	options->burst_off = cli_number("--bursts", lengths.at[1], 1, INT64_MAX);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct analysis_options *options = state->input;
	switch (key) {
	case KEY_REUSE:
		options->reuse = true;
		parse_capacities(&options->reuse_options, argument ? argument : "");
		break;
	case KEY_CONTEXTS:
		options->context_limit = cli_number("--contexts", argument, 1000, 100000000);
		break;
	case KEY_REDUNDANCY:
		options->waste.kinds |=
			cli_choices("--redundancy", argument && *argument ? argument : "loads",
				    "loads, silent-stores, dead-stores");
		break;
	case KEY_TOLERANCE:
		options->waste.tolerance = cli_percent("--tolerance", argument) / 100;
		state->hook = argument;
		break;
	case ARGP_KEY_END:
		if (state->hook && !options->waste.kinds)
			cli_check(error_new("--tolerance applies to --redundancy; add that"));
		break;
	case KEY_BURSTS:
		parse_bursts(&options->waste, argument ? argument : "1000000:100000000");
		break;
	case KEY_SAVE:
		options->save_directory = argument;
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static const struct argp_option trace_options[] = {
	{"reuse", KEY_REUSE, "CAPACITIES", OPTION_ARG_OPTIONAL,
	 "Reuse distances, and the misses of caches (default l1i=8192,l2=65536,l3=2097152 instructions and itlb=64 pages)",
	 0},
	{"contexts", KEY_CONTEXTS, "N", 0,
	 "Keep about N blocks of code under distinct callers, and fold lighter ones (default 1000000)",
	 0},
	{0},
};

static const struct argp_option live_options[] = {
	{"redundancy", KEY_REDUNDANCY, "KINDS", OPTION_ARG_OPTIONAL,
	 "Wasted accesses: loads (default), silent-stores, dead-stores", 0},
	{"tolerance", KEY_TOLERANCE, "PERCENT", 0,
	 "Within which floating-point values count as the same (default 1)", 0},
	{"bursts", KEY_BURSTS, "ON:OFF", OPTION_ARG_OPTIONAL,
	 "With --exact, look for waste in ON instructions and then not in OFF (default 1000000:100000000)",
	 0},
	{"save-trace", KEY_SAVE, "DIR", 0, "Write a drmemtrace trace too, for cache simulators", 0},
	{0},
};

const struct argp trace_argp = {.options = trace_options, .parser = parse_option};
const struct argp live_argp = {.options = live_options, .parser = parse_option};

void say_notes(const struct oplens_trace *trace)
{
	const char *note;
	for (uint32_t position = 0;
	     (note = profile_next_fact(&trace->sink.profile, FACT_NOTE, &position));)
		cli_say("%s", note);
}
