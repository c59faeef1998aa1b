// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/report_options.h"

#define FORMAT_NAMES "text, csv, json, folded, xml, html, pprof, callgrind, speedscope, dot, hpcrun"

// For the names after those of enum format.
static const struct exporter *const exporters[] = {
	&export_folded,	   &export_xml,	       &export_html, &export_pprof,
	&export_callgrind, &export_speedscope, &export_dot,  &export_hpcrun};

enum {
	KEY_TREE = 0x100,
	KEY_FORMAT,
	KEY_SEPARATE,
	KEY_MEMORY,
	KEY_IMBALANCE,
	KEY_NO_SOURCE,
	KEY_SEARCH_DIRS,
	KEY_BASE_DIRS,
	KEY_VIEW
}; // and on: that plus a view

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "Views (default: samples by application and image):", 1},
	{"symbols", 'l', NULL, 0, "Samples by function", 0},
	{"details", 'd', NULL, 0, "Samples by function and address", 0},
	{"callgraph", 'c', NULL, 0, "Each function with its callers and callees", 0},
	{"tree", KEY_TREE, "callers", OPTION_ARG_OPTIONAL,
	 "The call tree; with =callers, from the sampled functions up", 0},
	{"memory", KEY_MEMORY, "BY", OPTION_ARG_OPTIONAL,
	 "Memory accesses and their latency, by level (default), function, line or context", 0},
	{"data", KEY_VIEW + VIEW_DATA, NULL, 0, "Memory accesses by variable and allocation site",
	 0},
	{"redundancy", KEY_VIEW + VIEW_REDUNDANCY, "BY", OPTION_ARG_OPTIONAL,
	 "Wasted loads and stores, as pairs by context (default), instruction, line or function",
	 0},
	{"reuse", KEY_VIEW + VIEW_REUSE, "BY", OPTION_ARG_OPTIONAL,
	 "Reuse distances, miss ratios, and the pairs that evict each other", 0},
	{"schedule", KEY_VIEW + VIEW_SCHEDULE, NULL, 0,
	 "Switches, migrations, and running and waiting time, by CPU and thread", 0},
	{"sharing", KEY_VIEW + VIEW_SHARING, NULL, 0, "Cache lines that threads contend for", 0},
	{"ibs", KEY_VIEW + VIEW_IBS, NULL, 0, "Miss rates and mean latencies from IBS samples", 0},
	{"imbalance", KEY_IMBALANCE, "total", OPTION_ARG_OPTIONAL,
	 "Each function's least, mean and most over ranks; with =total, with what it calls", 0},
	{"summary", KEY_VIEW + VIEW_SUMMARY, NULL, 0, "What was recorded, lost and cut short", 0},
	{NULL, 0, NULL, 0, "Selection:", 2},
	{"threshold", 't', "PERCENT", 0, "Hide what has a smaller share", 0},
	{"include-symbols", 'i', "NAMES", 0,
	 "Count only samples in these functions; in views of stacks, under them too", 0},
	{"exclude-symbols", 'e', "NAMES", 0, "Leave out samples in these functions", 0},
	{"exclude-dependent", 'x', NULL, 0, "Leave out libraries and the kernel", 0},
	{"merge", 'm', "LIST", 0, "Sum over cpu, tid, tgid, unitmask, lib or all", 0},
	{"separate", KEY_SEPARATE, "WHAT", 0,
	 "Keep each process, thread, cpu, (data) object, rank or host apart", 0},
	{NULL, 0, NULL, 0, "Output:", 3},
	{"format", KEY_FORMAT, "FORMAT", 0, FORMAT_NAMES, 0},
	{"xml", 'X', NULL, 0, "OProfile's XML, of -l, -d or -c; as --format=xml", 0},
	{"no-source", KEY_NO_SOURCE, NULL, 0, "Put no source text in an HTML report", 0},
	{"search-dirs", KEY_SEARCH_DIRS, "DIRS", 0, "Where else to look for its source files", 0},
	{"base-dirs", KEY_BASE_DIRS, "DIRS", 0, "What to cut from their paths first", 0},
	{"output-file", 'o', "FILE", 0, "Write the report to FILE", 0},
	{"sort", 's', "KEYS", 0,
	 "Sort by sample, image, app-name, symbol, debug or vma; sampled redundancy by time", 0},
	{"reverse-sort", 'r', NULL, 0, "Reverse the order", 0},
	{"debug-info", 'g', NULL, 0, "Show source files and lines", 0},
	{"show-address", 'w', NULL, 0, "Show addresses", 0},
	{"accumulated", 'a', NULL, 0, "Show running totals", 0},
	{"long-filenames", 'f', NULL, 0, "Show whole paths", 0},
	{"no-header", 'n', NULL, 0, "Leave out the header and titles", 0},
	{"global-percent", '%', NULL, 0, "Give nested rows as shares of everything", 0},
	{"demangle", 'D', "STYLE", 0, "none, normal (default), or smart for short STL names", 0},
	{0},
};

static void set_view(struct report_options *options, enum view_kind kind)
{
	enum view_kind was = options->kind;
	// -c implies -l, and any view of stacks can be folded.
	if (was == VIEW_CALLGRAPH && kind == VIEW_SYMBOLS)
		return;
	if (was != VIEW_IMAGES && was != kind && !(was == VIEW_SYMBOLS && kind == VIEW_CALLGRAPH))
		cli_check(error_new("%s and %s are two views; choose one", view_catalog[was].option,
				    view_catalog[kind].option));
	options->kind = kind;
}

static void set_format(struct report_options *options, const char *name)
{
	size_t choice = cli_choice("--format", name, FORMAT_NAMES);
	options->format = name;
	options->view.format = choice < FORMATS ? choice : FORMAT_TEXT;
	options->exporter = choice < FORMATS ? NULL : exporters[choice - FORMATS];
}

static bool parse_flag(struct report_options *options, int key)
{
	struct view *view = &options->view;
	const struct {
		int key;
		bool *flag;
	} flags[] = {
		{'d', &view->details},
		{'r', &view->order.reverse},
		{'g', &view->debug_info},
		{'w', &view->show_address},
		{'a', &view->accumulated},
		{'n', &view->no_header},
		{KEY_NO_SOURCE, &view->no_source},
		{'%', &view->global_percent},
		{'f', &options->reading.labels.long_filenames},
		{'x', &options->reading.selection.exclude_dependent},
	};
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].key == key)
			return *flags[i].flag = true;
	return false;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct report_options *options = state->input;
	struct selection *selection = &options->reading.selection;
	if ((key == 'i' || key == 'e' || key == 'x') && reading_is_of_other_side(&options->reading))
		return 0;
	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->reading;
		break;
	case 'l':
	case 'c':
		set_view(options, key == 'l' ? VIEW_SYMBOLS : VIEW_CALLGRAPH);
		break;
	case KEY_TREE:
		set_view(options, argument && cli_choice("--tree", argument, "callees, callers")
					  ? VIEW_CALLERS
					  : VIEW_TREE);
		break;
	case KEY_MEMORY:
		if (argument)
			options->view.grouping =
				cli_choice("--memory", argument, "level, function, line, context");
		options->memory = true;
		break;
	case KEY_VIEW ... KEY_VIEW + VIEW_KINDS - 1:
		set_view(options, key - KEY_VIEW);
		if (argument)
			options->view.grouping =
				GROUP_FUNCTION + cli_choice(view_catalog[key - KEY_VIEW].option,
							    argument,
							    "function, line, context, instruction");
		break;
	case 't':
		options->view.threshold = cli_percent("--threshold", argument);
		options->view.threshold_given = true;
		break;
	case 'i':
	case 'e':
		reading_add_symbols(key == 'i' ? &selection->symbols : &selection->excluded_symbols,
				    argument);
		break;
	case 'm':
		options->view.merged = argument;
		options->merge |=
			cli_choices("--merge", argument, "cpu, tid, tgid, unitmask, lib, all");
		break;
	case KEY_SEPARATE:
		options->axis =
			AXIS_PROCESS + cli_choice("--separate", argument,
						  "process, thread, cpu, object, rank, host");
		break;
	case KEY_IMBALANCE:
		set_view(options, VIEW_IMBALANCE);
		options->view.inclusive =
			argument && cli_choice("--imbalance", argument, "self, total");
		break;
	case KEY_FORMAT:
	case 'X':
		set_format(options, key == 'X' ? "xml" : argument);
		break;
	case KEY_SEARCH_DIRS:
		strings_split(&options->reading.paths.search_directories, argument, ",");
		break;
	case KEY_BASE_DIRS:
		strings_split(&options->reading.paths.base_directories, argument, ",");
		break;
	case 'o':
		options->view.path = argument;
		break;
	case 's':
		options->view.by_time = !strcasecmp(argument, "time");
		if (!options->view.by_time)
			cli_check(sort_order_parse(&options->view.order, argument));
		break;
	case 'D':
		options->reading.labels.style =
			cli_choice("--demangle", argument, "none, normal, smart");
		break;
	default:
		return parse_flag(options, key) ? 0 : ARGP_ERR_UNKNOWN;
	}
	return 0;
}

// With --memory, the options for symbols, addresses and trees choose its rows.
static void settle_memory(struct report_options *options)
{
	struct view *view = &options->view;
	if (options->exporter) {
		if (!options->reading.selection.events.count && !options->exports_data)
			strings_add(&options->reading.selection.events, METRIC_ACCESSES);
		return;
	}
	if (options->kind == VIEW_SYMBOLS || options->kind == VIEW_TREE) {
		view->grouping = options->kind == VIEW_TREE ? GROUP_CONTEXT
				 : view->details	    ? GROUP_LINE
							    : GROUP_FUNCTION;
		options->kind = VIEW_IMAGES;
	}
	set_view(options, VIEW_MEMORY);
}

static struct error *settle_export(struct report_options *options)
{
	const char *path = options->view.path;
	bool has_columns = options->exporter->has_columns;
	if (has_columns ? !view_catalog[options->kind].oprofile_layout
			: options->kind != VIEW_IMAGES && options->kind != VIEW_TREE)
		return error_new("%s has no %s form; use --format=%s alone",
				 view_catalog[options->kind].option, options->format,
				 options->format);
	if (options->exporter->is_directory && !path)
		return error_new(
			"--format=%s writes several files; name a directory for them with -o",
			options->format);
	if (options->exporter->is_binary && !path && isatty(STDOUT_FILENO))
		return error_new("--format=%s is not for a terminal; name a file with -o",
				 options->format);
	if (has_columns && (options->view.accumulated || options->view.global_percent ||
			    options->axis >= AXIS_OBJECT))
		return error_new(
			"XML has no -a or -%%, and keeps only processes, threads or CPUs apart");
	if (has_columns && options->view.order.count)
		cli_say("--sort is ignored for XML");
	options->view.callgraph = options->kind == VIEW_CALLGRAPH;
	options->kind = !has_columns		  ? VIEW_TREE
			: options->view.callgraph ? VIEW_CALLGRAPH
						  : VIEW_SYMBOLS;
	return NULL;
}

static struct error *check_difference(const struct report_options *options)
{
	bool compares = options->exporter
				? options->exporter->compares
				: view_catalog[options->kind].compare && !options->view.details;
	if (!compares)
		return error_new(
			"a difference is shown by -l, --tree, --format=folded or --format=html; choose one, and select with event: or object: what it is of");
	if (options->axis && options->kind == VIEW_SYMBOLS)
		return error_new(
			"-l compares no columns of --separate; select one, as in { tid:1 } { tid:2 }");
	return NULL;
}

static struct error *settle_options(struct report_options *options)
{
	struct view *view = &options->view;
	const struct selection *selection = &options->reading.selection;
	if (view->details && options->kind == VIEW_CALLGRAPH)
		return error_new("--callgraph and --details are two views; choose one");
	if (view->details)
		set_view(options, VIEW_SYMBOLS);
	// Stacks by data are those of the accesses, each under its object.
	if (options->kind == VIEW_DATA && options->exporter) {
		options->kind = VIEW_TREE;
		options->axis = AXIS_OBJECT;
		options->memory = true;
		options->exports_data = !selection->events.count;
	}
	if (options->memory)
		settle_memory(options);
	if (options->exporter)
		TRY(settle_export(options));
	if (options->reading.braces)
		TRY(check_difference(options));
	if (options->axis && !options->exporter && options->kind != VIEW_REUSE &&
	    view_catalog[options->kind].query.totals_only)
		return error_new(
			"%s keeps nothing apart; select with tid:, cpu: or rank: instead of --separate",
			view_catalog[options->kind].option);
	bool by_address = false;
	for (size_t i = 0; i < view->order.count; i++)
		by_address |= view->order.keys[i] == SORT_VMA;
	if (options->kind == VIEW_IMAGES &&
	    (view->show_address || view->debug_info || view->accumulated || by_address ||
	     selection->symbols.count || selection->excluded_symbols.count))
		return error_new("-w, -g, -a, -i, -e and '-s vma' apply to symbols; add -l");
	if (options->kind == VIEW_SYMBOLS && view->global_percent && !view->details)
		return error_new(
			"--global-percent applies to nested rows, and -l has none; add -d, or leave it out");
	if ((options->merge & MERGE_LIB) && selection->exclude_dependent)
		return error_new("--merge=lib sums libraries, and -x leaves them out; choose one");
	if (view->by_time && options->kind != VIEW_REDUNDANCY)
		return error_new("--sort=time applies to --redundancy");
	view->show_address |= view->details;
	if (options->merge & MERGE_ALL)
		options->merge |= MERGE_CPU | MERGE_TGID | MERGE_UNIT_MASK |
				  (selection->exclude_dependent ? 0 : MERGE_LIB);
	view->paths = &options->reading.paths;
	if (view->path || !cli_terminal_size(STDOUT_FILENO, &view->lines, &view->width))
		view->lines = 50;
	return NULL;
}

void report_options_parse(struct report_options *options, int argc, char **argv, int side)
{
	static const struct argp_child children[] = {{&reading_argp, 0, "Input:", 4}, {0}};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[SPECIFICATION...]\n[COMMON...] { BEFORE... } { AFTER... }",
		.doc = "Show where the samples of a session fell.\v"
		       "A specification is any of: a path or glob of an image, image:, lib-image:, image-exclude:, lib-image-exclude:, "
		       "archive:, session:, session-exclude:, event:, count:, unit-mask:, tgid:, tid:, cpu:, rank:, host:, process:, cgroup:, object: and level:, each followed by a comma-separated list.",
		.children = children,
	};
	*options = (struct report_options){.view.arguments = argv + 1};
	reading_init(&options->reading);
	options->reading.side = side;
	cli_parse(&argp, argc, argv, ARGP_IN_ORDER, options);
	cli_check(settle_options(options));
}

void report_options_deinit(struct report_options *options)
{
	strings_free(&options->view.notes);
	reading_deinit(&options->reading);
}
