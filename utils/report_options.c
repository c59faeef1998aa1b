// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/report_options.h"

#define FORMAT_NAMES "text, csv, json, folded, xml, html, pprof, callgrind, speedscope, dot, hpcrun"

// For the names after those of enum format.
static const struct exporter *const exporters[] = {
	&export_folded,	   &export_xml,	       &export_html, &export_pprof,
	&export_callgrind, &export_speedscope, &export_dot,  &export_hpcrun};

enum {
	KEY_FORMAT = 0x100,
	KEY_SEPARATE,
	KEY_NO_SOURCE,
	KEY_SEARCH_DIRS,
	KEY_BASE_DIRS,
	KEY_VIEW
}; // and on: that plus a view

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "Views (default: samples by application and image):", 1},
	{"details", 'd', NULL, 0, "Samples by function and address", 0},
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

static int key_of(enum view_kind kind)
{
	return view_catalog[kind].short_option ?: KEY_VIEW + (int)kind;
}

// The options of the catalog's views go under the first heading.
static void list_options(struct argp_option all[VIEW_KINDS + ARRAY_SIZE(option_list)])
{
	*all++ = option_list[0];
	for (enum view_kind kind = 0; kind < VIEW_KINDS; kind++) {
		const struct view_entry *entry = &view_catalog[kind];
		if (entry->help)
			*all++ = (struct argp_option){entry->option + strlen("--"),
						      key_of(kind),
						      entry->argument,
						      entry->argument ? OPTION_ARG_OPTIONAL : 0,
						      entry->help,
						      0};
	}
	memcpy(all, option_list + 1, sizeof(option_list) - sizeof(*option_list));
}

static void set_view(struct report_options *options, enum view_kind kind)
{
	enum view_kind was = options->kind;
	// -c implies -l.
	if (was == VIEW_CALLGRAPH && kind == VIEW_SYMBOLS)
		return;
	if (was != VIEW_IMAGES && was != kind && !(was == VIEW_SYMBOLS && kind == VIEW_CALLGRAPH))
		cli_check(error_new("%s and %s are two views; choose one", view_catalog[was].option,
				    view_catalog[kind].option));
	options->kind = kind;
}

static bool parse_view(struct report_options *options, int key, const char *argument)
{
	enum view_kind kind = 0;
	while (kind < VIEW_KINDS && key_of(kind) != key)
		kind++;
	if (kind == VIEW_KINDS)
		return false;
	const struct view_entry *entry = &view_catalog[kind];
	size_t choice = argument ? cli_choice(entry->option, argument, entry->choices) : 0;
	if (entry->chooses == CHOOSES_GROUPING && argument)
		options->view.grouping = entry->first_grouping + choice;
	if (entry->chooses == CHOOSES_INCLUSIVE)
		options->view.inclusive = choice;
	// --memory goes together with other views; see settle_memory.
	if (kind == VIEW_MEMORY)
		options->memory = true;
	else
		set_view(options, kind + (entry->chooses == CHOOSES_VIEW ? choice : 0));
	return true;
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
		return parse_view(options, key, argument) || parse_flag(options, key)
			       ? 0
			       : ARGP_ERR_UNKNOWN;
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
			: !view_catalog[options->kind].exports)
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
	if (options->axis && view_catalog[options->kind].oprofile_layout)
		return error_new(
			"-l compares no columns of --separate; select one, as in { tid:1 } { tid:2 }");
	return NULL;
}

static struct error *check_options_taken(const struct report_options *options)
{
	const struct view *view = &options->view;
	const struct view_entry *entry = &view_catalog[options->kind];
	const struct selection *selection = &options->reading.selection;
	bool of_symbols = view->show_address || view->debug_info || view->accumulated ||
			  selection->symbols.count || selection->excluded_symbols.count;
	for (size_t i = 0; i < view->order.count; i++)
		of_symbols |= view->order.keys[i] == SORT_VMA;
	if (options->axis && !(entry->takes & TAKES_SEPARATE))
		return error_new(
			"%s keeps nothing apart; select with tid:, cpu: or rank: instead of --separate",
			entry->option);
	if (of_symbols && !(entry->takes & TAKES_SYMBOLS))
		return error_new("-w, -g, -a, -i, -e and '-s vma' apply to symbols; add -l");
	if (view->global_percent && !view->details && !(entry->takes & TAKES_GLOBAL_PERCENT))
		return error_new(
			"--global-percent applies to nested rows, and -l has none; add -d, or leave it out");
	if (view->by_time && !(entry->takes & TAKES_SORT_TIME))
		return error_new("--sort=time applies to --redundancy");
	return NULL;
}

static struct error *settle_options(struct report_options *options)
{
	struct view *view = &options->view;
	const struct selection *selection = &options->reading.selection;
	if (view->details)
		set_view(options, VIEW_SYMBOLS);
	if (view->details && !(view_catalog[options->kind].takes & TAKES_DETAILS))
		return error_new("%s and --details are two views; choose one",
				 view_catalog[options->kind].option);
	// Stacks by data are those of the accesses, each under its object.
	if (view_catalog[options->kind].exports == EXPORTS_STACKS_BY_OBJECT && options->exporter) {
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
	TRY(check_options_taken(options));
	if ((options->merge & MERGE_LIB) && selection->exclude_dependent)
		return error_new("--merge=lib sums libraries, and -x leaves them out; choose one");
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
	static struct argp_option all_options[VIEW_KINDS + ARRAY_SIZE(option_list)];
	list_options(all_options);
	static const struct argp argp = {
		.options = all_options,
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
