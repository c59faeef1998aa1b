// SPDX-License-Identifier: GPL-2.0-or-later
/* opreport: shows a session. */
#include <errno.h>

#include "libop/export/export.h"
#include "libop/report/catalog.h"
#include "utils/reading.h"

enum merge {
	MERGE_CPU = 1,
	MERGE_TID = 2,
	MERGE_TGID = 4,
	MERGE_UNIT_MASK = 8,
	MERGE_LIB = 16,
	MERGE_ALL = 32
};

#define FORMAT_NAMES "text, csv, json, folded, xml, html, pprof, callgrind, speedscope, dot, hpcrun"

// For the names after those of enum format.
static const struct exporter *const exporters[] = {
	&export_folded,	   &export_xml,	       &export_html, &export_pprof,
	&export_callgrind, &export_speedscope, &export_dot,  &export_hpcrun};

struct options {
	const struct exporter *exporter; // NULL for a view
	const char *format;
	struct reading reading;
	struct view view;
	enum view_kind kind;
	unsigned merge;
	enum axis axis;
	bool memory;
};

enum {
	KEY_TREE = 0x100,
	KEY_FORMAT,
	KEY_SEPARATE,
	KEY_MEMORY,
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
	{"summary", KEY_VIEW + VIEW_SUMMARY, NULL, 0, "What was recorded, lost and cut short", 0},
	{NULL, 0, NULL, 0, "Selection:", 2},
	{"threshold", 't', "PERCENT", 0, "Hide what has a smaller share", 0},
	{"include-symbols", 'i', "NAMES", 0,
	 "Count only samples in these functions; in views of stacks, under them too", 0},
	{"exclude-symbols", 'e', "NAMES", 0, "Leave out samples in these functions", 0},
	{"exclude-dependent", 'x', NULL, 0, "Leave out libraries and the kernel", 0},
	{"merge", 'm', "LIST", 0, "Sum over cpu, tid, tgid, unitmask, lib or all", 0},
	{"separate", KEY_SEPARATE, "WHAT", 0,
	 "Keep each process, thread, cpu or (data) object apart", 0},
	{NULL, 0, NULL, 0, "Output:", 3},
	{"format", KEY_FORMAT, "FORMAT", 0, FORMAT_NAMES, 0},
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

static void set_view(struct options *options, enum view_kind kind)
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

static void set_format(struct options *options, const char *name)
{
	size_t choice = cli_choice("--format", name, FORMAT_NAMES);
	options->format = name;
	options->view.format = choice < FORMATS ? choice : FORMAT_TEXT;
	options->exporter = choice < FORMATS ? NULL : exporters[choice - FORMATS];
}

static bool parse_flag(struct options *options, int key)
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
	struct options *options = state->input;
	struct selection *selection = &options->reading.selection;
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
		options->merge |=
			cli_choices("--merge", argument, "cpu, tid, tgid, unitmask, lib, all");
		break;
	case KEY_SEPARATE:
		options->axis = AXIS_PROCESS +
				cli_choice("--separate", argument, "process, thread, cpu, object");
		break;
	case KEY_FORMAT:
		set_format(options, argument);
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
static void settle_memory(struct options *options)
{
	struct view *view = &options->view;
	if (options->exporter) {
		if (!options->reading.selection.events.count)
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

static struct error *settle_export(struct options *options)
{
	const char *path = options->view.path;
	if (options->kind != VIEW_IMAGES && options->kind != VIEW_TREE)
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
	options->kind = VIEW_TREE;
	return NULL;
}

static struct error *settle_options(struct options *options)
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
	}
	if (options->memory)
		settle_memory(options);
	if (options->exporter)
		TRY(settle_export(options));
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

// The axes that `operf -t` and `operf -c` asked for, less those that are merged or narrowed to one.
static struct error *recorded_axis(const struct options *options, enum axis *ret)
{
	const struct selection *selection = &options->reading.selection;
	bool thread = false, cpu = false;
	const char *value;
	for (uint32_t position = 0; (value = profile_next_fact(&options->reading.reader.profile,
							       FACT_SEPARATE, &position));) {
		thread |= equal(value, "thread") && !(options->merge & MERGE_TGID);
		cpu |= equal(value, "cpu") && !(options->merge & MERGE_CPU);
	}
	if (thread && cpu && selection->cpus.count == 1)
		cpu = false;
	if (thread && cpu && !selection->tids.count)
		return error_new(
			"the session keeps both threads and CPUs apart, and columns can show only one; add --merge=cpu or --merge=tgid, or select with cpu:N or tid:N");
	*ret = cpu			    ? AXIS_CPU
	       : !thread		    ? AXIS_NONE
	       : options->merge & MERGE_TID ? AXIS_PROCESS
					    : AXIS_THREAD;
	return NULL;
}

static struct error *run_query(struct options *options, struct query *query)
{
	struct reading *reading = &options->reading;
	struct query_options how =
		options->exporter ? options->exporter->query : view_catalog[options->kind].query;
	how.axis = options->axis;
	how.merge_unit_masks = options->merge & MERGE_UNIT_MASK;
	how.merge_applications = options->merge & MERGE_LIB;
	const char *merged = profile_fact(&reading->reader.profile, FACT_MERGE);
	how.merge_applications |=
		merged && equal(merged, "images") && !reading->selection.exclude_dependent;
	how.merge_kernel = merged && options->kind != VIEW_CALLGRAPH;
	bool has_columns = view_catalog[options->kind].oprofile_layout;
	if (has_columns && how.axis == AXIS_NONE)
		TRY(recorded_axis(options, &how.axis));
	TRY(query_run(query, &reading->reader, &reading->labels, &reading->selection, how));
	bool other_event = options->kind == VIEW_DATA && reading->selection.events.count;
	if (!other_event && !view_applies(options->kind, query))
		return error_new("the session has no %s", view_catalog[options->kind].lacking);
	for (size_t i = 1; has_columns && query->shown.count > 1 && i < query->columns.count; i++)
		if (query->columns.at[i].of.group != query->columns.at[0].of.group)
			return error_new(
				"columns can show events, or threads or CPUs, but not both; select one with event:NAME, or add --merge=all");
	return NULL;
}

static struct error *write_view(struct options *options, const struct query *query)
{
	struct view *view = &options->view;
	const struct exporter *exporter = options->exporter;
	if (exporter && exporter->is_directory)
		return exporter->write(view, query);
	view->out = view->path ? fopen(view->path, "we") : stdout;
	if (!view->out)
		return error_os(errno, "write %s", view->path);
	if (exporter)
		TRY(exporter->write(view, query));
	else
		view_catalog[options->kind].write(view, query);
	return cli_close_output(view->out, view->path ? view->path : "the report");
}

static struct error *report(struct options *options)
{
	cleanup(query_deinit) struct query query = {0};
	struct view *view = &options->view;
	TRY(settle_options(options));
	TRY(reading_open(&options->reading));
	struct error *error = run_query(options, &query);
	if (query.reader)
		view_notes(&query, &view->notes);
	// Without observations, the view of sampled redundancy says what to do.
	bool explains = options->kind == VIEW_SUMMARY ||
			(options->kind == VIEW_REDUNDANCY &&
			 profile_fact(&options->reading.reader.profile, FACT_WASTE_SOURCE));
	if (!error && !query.any && !explains)
		error = reading_explain_empty(&query);
	if (!error && options->exporter && options->exporter->one_event && query.shown.count > 1)
		strings_add(&view->notes,
			    "These are the stacks of %s; event:NAME selects another event.",
			    query_shown(&query, 0)->name);
	if (error || view_catalog[options->kind].oprofile_layout || view->format != FORMAT_TEXT ||
	    options->exporter || view->no_header)
		vec_each (note, &view->notes)
			cli_say("%s", *note);
	return error ? error : write_view(options, &query);
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {{&reading_argp, 0, "Input:", 4}, {0}};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[SPECIFICATION...]",
		.doc = "Show where the samples of a session fell.\v"
		       "A specification is any of: a path or glob of an image, image:, lib-image:, image-exclude:, lib-image-exclude:, "
		       "session:, session-exclude:, event:, count:, unit-mask:, tgid:, tid:, cpu:, process:, cgroup:, object: and level:, each followed by a comma-separated list.",
		.children = children,
	};
	struct options options = {0};
	reading_init(&options.reading);
	cli_parse(&argp, argc, argv, 0, &options);
	int status = cli_report(report(&options));
	strings_free(&options.view.notes);
	reading_deinit(&options.reading);
	return status;
}
