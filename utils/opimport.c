// SPDX-License-Identifier: GPL-2.0-or-later
/* opimport: makes a session of a recording. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>

#include "daemon/perf_data/import.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/privilege/confine.h"
#include "libop/trace/drmemtrace.h"
#include "utils/analysis_options.h"
#include "utils/terminal.h"

struct options {
	const char *input, *directory;
	struct search_paths paths;
	unsigned logs;
	enum session_mode mode;
	bool verbose, no_reuse;
	struct analysis_options analyses;
};

enum { KEY_APPEND = 0x100, KEY_LOGS, KEY_NO_REUSE };

static const struct argp_option option_list[] = {
	{"session-dir", 'd', "DIR", 0, "Write under DIR (default ./" SESSION_LOCAL_DIR ")", 0},
	{"append", KEY_APPEND, NULL, 0, "Add to the current session", 0},
	{"root", 'R', "DIR", 0, "Look for the recorded binaries under DIR first", 0},
	{"image-path", 'p', "DIRS", 0, "And in these directories, separated by commas", 0},
	{"ibs-logs", KEY_LOGS, "LIST", OPTION_ARG_OPTIONAL,
	 "Write the IBS logs too: memory, branch, or by default both", 0},
	{"no-reuse", KEY_NO_REUSE, NULL, 0, "Leave the reuse distances of a trace out, for speed",
	 0},
	{"verbose", 'V', NULL, 0, "Show the debug files tried", 0},
	{"abi", 'a', "FILE", OPTION_HIDDEN, NULL, 0},
	{"output", 'o', "FILE", OPTION_HIDDEN, NULL, 0},
	{"force", 'f', NULL, OPTION_HIDDEN, NULL, 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->analyses;
		break;
	case KEY_NO_REUSE:
		options->no_reuse = true;
		break;
	case 'd':
		options->directory = argument;
		break;
	case KEY_APPEND:
		options->mode = SESSION_ADD;
		break;
	case 'R':
		options->paths.root = argument;
		break;
	case 'p':
		strings_split(&options->paths.directories, argument, ",");
		break;
	case KEY_LOGS:
		options->logs = cli_choices("--ibs-logs", argument ? argument : "memory,branch",
					    "memory, branch") *
				IBS_LOG_MEMORY;
		break;
	case 'V':
		options->verbose = true;
		break;
	case 'a':
	case 'o':
	case 'f':
		exit(cli_report(error_new(
			"--abi, --output and --force convert OProfile's own sample files, which oplens cannot read; its sessions move between machines as they are")));
	case ARGP_KEY_ARG:
		if (options->input)
			argp_error(state, "name one recording; --append adds another");
		options->input = argument;
		break;
	case ARGP_KEY_NO_ARGS:
		argp_error(state,
			   "name a perf.data file or a drmemtrace trace, or - for standard input");
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static struct error *run(struct import *import)
{
	cleanup(status_line_clear) struct status_line status = {.drawn_ns = monotonic_ns()};
	for (bool done = false; !done;) {
		TRY(import_step(import, &done));
		uint64_t samples = recorder_count(import->recorder, COUNT_SAMPLES),
			 size = import->data.size;
		if (size)
			status_line_show(&status, "[opimport: %" PRIu64 "%%, %" PRIu64 " samples]",
					 100 * import->data.position / size, samples);
		else
			status_line_show(&status, "[opimport: %" PRIu64 " samples]", samples);
	}
	return NULL;
}

static void say_news(const string_vec *news)
{
	vec_each (item, news)
		cli_say("%s", *item);
}

// What only its owner may read gives a session that only ours may.
static struct ownership ownership_like(const struct stat *status)
{
	struct ownership ownership = ownership_of_invoker();
	ownership.private = !(status->st_mode & S_IROTH);
	return ownership;
}

static struct error *import_trace(struct options *options)
{
	struct stat status = {0};
	struct oplens_trace *trace;
	stat(options->input, &status);
	options->paths.user = status.st_uid;
	TRY(trace_open(options->input, &trace));
	trace->modules.paths = &options->paths;
	trace->search.log = options->verbose ? stderr : NULL;
	options->analyses.census = options->analyses.reuse_options.unified = true;
	options->analyses.reuse = !options->no_reuse;
	struct error *error = trace_open_session(trace, options->directory, options->mode,
						 ownership_like(&status));
	if (!error) {
		trace->session->is_repeatable = true;
		error = analysis_run(trace, &options->analyses);
		say_news(&trace->sink.news);
	}
	if (!error)
		cli_say("%" PRIu64 " instructions imported into %s", trace->instructions,
			trace->session->path);
	oplens_close(trace);
	return error;
}

static void keep_reading(int number)
{
	static const char text[] =
		"\nopimport: reading the rest of the recording; interrupt again to discard it\n";
	int cause = errno;
	(void)number;
	(void)!write(STDERR_FILENO, text, sizeof(text) - 1);
	errno = cause;
}

// Ctrl-C is how `perf record -o - | opimport -` is ended, and it reaches both.
static void outlast_interrupt(void)
{
	struct sigaction before;
	if (sigaction(SIGINT, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
		sigaction(SIGINT,
			  &(struct sigaction){.sa_handler = keep_reading,
					      .sa_flags = SA_RESETHAND | SA_RESTART},
			  NULL);
}

static struct error *import_file(struct options *options)
{
	autoclose int fd = equal(options->input, "-") ? dup(STDIN_FILENO)
						      : open(options->input, O_RDONLY | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_os(errno, "open %s", options->input);
	if (S_ISDIR(status.st_mode))
		return error_new(
			"%s is a directory; if perf record --threads made it, join it first: perf inject -i %s -o joined.data",
			options->input, options->input);
	if (S_ISFIFO(status.st_mode))
		outlast_interrupt();
	options->paths.user = status.st_uid;
	struct import import;
	struct session *session = NULL;
	struct error *error = import_open(
		&import, fd, equal(options->input, "-") ? "standard input" : options->input);
	import.search.log = options->verbose ? stderr : NULL;
	if (!error)
		error = session_open(options->directory, options->mode, ownership_like(&status),
				     &session);
	if (!error)
		error = import_start(&import, session, &options->paths, options->logs);
	if (!error)
		error = run(&import);
	if (!error)
		error = session_commit(session);
	autostrings string_vec news =
		import.recorder ? recorder_take_news(import.recorder) : (string_vec){0};
	say_news(&news);
	if (!error)
		cli_say("%" PRIu64 " samples imported into %s",
			recorder_count(import.recorder, COUNT_SAMPLES), session->path);
	import_close(&import);
	session_close(session);
	return error;
}

static struct error *enter_confinement(const struct options *options)
{
	cleanup(confinement_deinit) struct confinement confinement = {.invoker = confine_invoker()};
	confinement_add_session(&confinement, options->directory);
	if (options->analyses.save_directory)
		strings_add(&confinement.places, "%s", options->analyses.save_directory);
	return confine(&confinement);
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {{&trace_argp, 0, "For traces:", 1}, {0}};
	static const struct argp argp = {
		.children = children,
		.options = option_list,
		.parser = parse_option,
		.args_doc = "FILE",
		.doc = "Make a perf.data recording, or a drmemtrace trace, the current session.\v"
		       "FILE may be the directory of a trace, or - for a recording in a pipe. Binaries are used only if they are the ones that were recorded.",
	};
	struct options options = {.directory = SESSION_LOCAL_DIR, .analyses = ANALYSIS_DEFAULTS};
	cli_parse(&argp, argc, argv, 0, &options);
	signal(SIGPIPE, SIG_IGN); // it prints only messages, and the import matters more
	access_raise_limits();
	cli_check(enter_confinement(&options));
	int status = cli_report(is_drmemtrace(options.input) ? import_trace(&options)
							     : import_file(&options));
	if (!status)
		terminal_digest(options.directory);
	strings_free(&options.paths.directories);
	return status;
}
