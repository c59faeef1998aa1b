// SPDX-License-Identifier: GPL-2.0-or-later
/* opannotate: shows a session's costs beside source lines and instructions. */
#include "libop/annotate/annotate.h"
#include "utils/columns.h"

enum colouring { COLOUR_AUTO, COLOUR_ALWAYS, COLOUR_NEVER };

struct options {
	struct reading reading;
	struct annotation annotation;
	bool assembly;
	enum colouring colouring;
	unsigned merge;
	enum axis axis;
	string_vec objdump_words;
};

enum {
	KEY_INCLUDE_FILE = 0x100,
	KEY_EXCLUDE_FILE,
	KEY_OBJDUMP,
	KEY_SEPARATE,
	KEY_COLOR,
	KEY_CHARGE
};

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "What to annotate (one or both):", 1},
	{"source", 's', NULL, 0, "Source files; with -a, source between the instructions", 0},
	{"assembly", 'a', NULL, 0, "The instructions of each function that has samples", 0},
	{NULL, 0, NULL, 0, "Selection:", 2},
	{"threshold", 't', "PERCENT", 0,
	 "Hide files, or with -a functions, that have a smaller share", 0},
	{"include-symbols", 'i', "NAMES", 0, "Count only samples in these functions", 0},
	{"exclude-symbols", 'e', "NAMES", 0, "Leave out samples in these functions", 0},
	{"include-file", KEY_INCLUDE_FILE, "GLOBS", 0, "Show only these source files", 0},
	{"exclude-file", KEY_EXCLUDE_FILE, "GLOBS", 0, "Do not show these source files", 0},
	{"exclude-dependent", 'x', NULL, 0, "Leave out libraries and the kernel", 0},
	{"charge-calls", KEY_CHARGE, NULL, 0,
	 "Charge them, and system headers, to the program's own lines that call them", 0},
	{"merge", 'm', "LIST", 0, "Sum over cpu, tid, tgid, unitmask or all", 0},
	{"separate", KEY_SEPARATE, "WHAT", 0,
	 "A column for each process, thread, cpu, (data) object, rank or host", 0},
	{NULL, 0, NULL, 0, "Output:", 3},
	{"output-dir", 'o', "DIR", 0, "Write each annotated source file to its path under DIR", 0},
	{"context", 'C', "LINES", 0, "Show only lines with costs, and that many around them", 0},
	{"color", KEY_COLOR, "WHEN", 0,
	 "auto (on a terminal, unless NO_COLOR is set), always or never", 0},
	{"demangle", 'D', "STYLE", 0, "none, normal (default), or smart for short STL names", 0},
	{"objdump-params", KEY_OBJDUMP, "WORDS", 0,
	 "As for objdump: -M intel, -M att, --line-numbers, --show-raw-insn", 0},
	{NULL, 0, NULL, 0, "Input:", 4},
	{"search-dirs", 'd', "DIRS", 0, "Where else to look for source files", 0},
	{"base-dirs", 'b', "DIRS", 0, "What to cut from their recorded paths first", 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	struct annotation *annotation = &options->annotation;
	struct reading *reading = &options->reading;
	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = reading;
		break;
	case 's':
		annotation->with_source = true;
		break;
	case 'a':
		options->assembly = true;
		break;
	case 't':
		annotation->view.threshold = cli_percent("--threshold", argument);
		break;
	case 'i':
		reading_add_symbols(&reading->selection.symbols, argument);
		break;
	case 'e':
		reading_add_symbols(&reading->selection.excluded_symbols, argument);
		break;
	case KEY_INCLUDE_FILE:
		strings_split(&annotation->included_files, argument, ",");
		break;
	case KEY_EXCLUDE_FILE:
		strings_split(&annotation->excluded_files, argument, ",");
		break;
	case 'x':
		reading->selection.exclude_dependent = true;
		break;
	case KEY_CHARGE:
		annotation->charges_calls = true;
		break;
	case 'm':
		options->merge |=
			cli_choices("--merge", argument, "cpu, tid, tgid, unitmask, lib, all");
		break;
	case KEY_SEPARATE:
		options->axis =
			AXIS_PROCESS + cli_choice("--separate", argument,
						  "process, thread, cpu, object, rank, host");
		break;
	case 'o':
		annotation->directory = argument;
		break;
	case 'C':
		annotation->context = 1 + cli_number("--context", argument, 0, 1000000);
		break;
	case KEY_COLOR:
		options->colouring = cli_choice("--color", argument, "auto, always, never");
		break;
	case 'D':
		reading->labels.style = cli_choice("--demangle", argument, "none, normal, smart");
		break;
	case KEY_OBJDUMP:
		strings_split(&options->objdump_words, argument, " \t,");
		break;
	case 'd':
		strings_split(&reading->paths.search_directories, argument, ",");
		break;
	case 'b':
		strings_split(&reading->paths.base_directories, argument, ",");
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static struct error *apply_objdump_word(struct annotation *annotation, const char *word)
{
	static const char long_form[] = "--disassembler-options=";
	const char *style = starts_with(word, "-M")	   ? word + 2
			    : starts_with(word, long_form) ? word + strlen(long_form)
							   : word;
	if (equal(style, "intel") || equal(style, "att"))
		annotation->syntax = equal(style, "att") ? SYNTAX_ATT : SYNTAX_INTEL;
	else if (equal(word, "-l") || equal(word, "--line-numbers") || equal(word, "--inlines"))
		annotation->with_positions = true;
	else if (equal(word, "--show-raw-insn") || equal(word, "--no-show-raw-insn"))
		annotation->with_bytes = equal(word, "--show-raw-insn");
	else if (!equal(word, "-M") && !equal(word, "-w") && !equal(word, "--wide") &&
		 !equal(word, "-C") && !equal(word, "--demangle"))
		return error_new(
			"--objdump-params does not know '%s': opannotate disassembles by itself, and takes -M intel, -M att, --line-numbers and --show-raw-insn",
			word);
	return NULL;
}

static bool terminal_wants_colour(void)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
	return isatty(STDOUT_FILENO) && !(refusal && *refusal) && terminal &&
	       !equal(terminal, "dumb");
}

static struct error *settle_options(struct options *options)
{
	struct annotation *annotation = &options->annotation;
	const struct original_paths *paths = &options->reading.paths;
	if (!annotation->with_source && !options->assembly)
		return error_new("choose --source (-s), --assembly (-a) or both");
	if (options->assembly && annotation->directory)
		return error_new(
			"--output-dir is for source files; leave out --assembly, or redirect the output");
	if (annotation->context && (options->assembly || annotation->directory))
		return error_new(
			"--context shortens the listing of --source alone, without --output-dir");
	if (annotation->directory && !*annotation->directory)
		return error_new("--output-dir wants the name of a directory");
	if (options->assembly &&
	    (annotation->included_files.count || annotation->excluded_files.count))
		return error_new(
			"--include-file and --exclude-file are for source files; with --assembly, select functions with -i and -e");
	if (!options->assembly && options->objdump_words.count)
		return error_new("--objdump-params is for assembly; add --assembly");
	if (annotation->charges_calls && options->reading.selection.exclude_dependent)
		return error_new(
			"--charge-calls counts libraries and the kernel, and -x leaves them out; choose one");
	if (paths->base_directories.count && !paths->search_directories.count)
		return error_new("--base-dirs needs --search-dirs, to say where the files are now");
	vec_each (word, &options->objdump_words)
		TRY(apply_objdump_word(annotation, *word));
	if (options->merge & MERGE_ALL)
		options->merge |= MERGE_CPU | MERGE_TGID | MERGE_UNIT_MASK;
	annotation->colour = !annotation->directory &&
			     (options->colouring == COLOUR_ALWAYS ||
			      (options->colouring == COLOUR_AUTO && terminal_wants_colour()));
	annotation->view.out = stdout;
	annotation->view.paths = paths;
	return NULL;
}

static struct error *annotate(struct options *options, string_vec *notes, string_vec *warnings)
{
	struct reading *reading = &options->reading;
	cleanup(query_deinit) struct query query = {0};
	bool charges_calls = options->annotation.charges_calls;
	struct query_options how = {.perspective = FLAT,
				    .axis = options->axis,
				    .merge_unit_masks = options->merge & MERGE_UNIT_MASK,
				    .merge_applications = !charges_calls,
				    .whole_stacks = charges_calls};
	TRY(settle_options(options));
	TRY(reading_open(reading));
	TRY(columns_check_axis(reading, how.axis));
	if (how.axis == AXIS_NONE)
		TRY(columns_recorded_axis(reading, options->merge, &how.axis));
	TRY(query_run(&query, &reading->reader, &reading->labels, &reading->selection, how));
	view_notes(&query, notes);
	if (query.cells.count < 2)
		return reading_explain_empty(&query);
	TRY(columns_check(&query));
	if (charges_calls)
		annotate_charge_calls(&query);
	TRY((options->assembly ? annotate_assembly : annotate_source)(&options->annotation, &query,
								      warnings));
	return cli_close_output(stdout, "the listing");
}

static char *quote_command(char *const *arguments)
{
	autostrings string_vec words = {0};
	strings_add(&words, "opannotate");
	while (*++arguments)
		vec_push(&words, cli_quote(*arguments));
	char *line = strings_join(&words, " ");
	return reconcat(line, line, " ", NULL);
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {{&reading_argp, 0, NULL, 0}, {0}};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[SPECIFICATION...]",
		.doc = "Show a session's samples beside the source lines and instructions that had them.\v"
		       "A specification selects sessions, images, events and tasks, as for opreport. Each event has a column.",
		.children = children,
	};
	autofree char *command_line = quote_command(argv);
	struct options options = {.annotation.command_line = command_line};
	reading_init(&options.reading);
	cli_parse(&argp, argc, argv, 0, &options);
	cli_confine(options.annotation.directory);
	autostrings string_vec notes = {0}, warnings = {0};
	struct error *error = annotate(&options, &notes, &warnings);
	// After the listing, which would push them off the screen.
	vec_each (note, &notes)
		cli_say("%s", *note);
	vec_each (warning, &warnings)
		cli_say("warning: %s", *warning);
	strings_free(&options.objdump_words);
	strings_free(&options.annotation.included_files);
	strings_free(&options.annotation.excluded_files);
	reading_deinit(&options.reading);
	return cli_report(error);
}
