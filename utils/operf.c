// SPDX-License-Identifier: GPL-2.0-or-later
/* operf: records a command, a process or the whole system. */
#include <inttypes.h>
#include <time.h>

#include "daemon/agent/host/holder.h"
#include "daemon/collector.h"
#include "libop/base/file.h"
#include "libop/privilege/confine.h"
#include "utils/descriptors.h"
#include "utils/exact.h"
#include "utils/supervise.h"
#include "utils/terminal.h"

struct options {
	struct collector_options collect;
	int targets; // how many were named
	char **command;
	const char *directory;
	const struct passwd *user;
	bool append, exact;
	struct analysis_options analyses;
};

enum { WATCHING_HZ = 61 }; // a watch costs several signals

enum { KEY_AS_USER = 0x100, KEY_MEMORY, KEY_LATENCY, KEY_OFF_CPU, KEY_EXACT, KEY_DETACH };

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "What to profile, in place of a command:", 1},
	{"pid", 'p', "PID", 0, "A running process, with all its threads and new children", 0},
	{"system-wide", 's', NULL, 0, "Everything on every CPU", 0},
	{NULL, 0, NULL, 0, "What to sample:", 2},
	{"events", 'e', "LIST", 0,
	 "Events, each as name[:count[:unitmask[:kernel[:user]]]]; ophelp lists them (default: cycles, or the CPU clock where there is no PMU)",
	 0},
	{"frequency", 'F', "HZ", 0,
	 "Samples a second, for events without a count (default 997; with --redundancy 61)", 0},
	{"memory", KEY_MEMORY, NULL, 0,
	 "Memory accesses and their data objects: by AMD's IBS, Intel's PEBS, or else the timer",
	 0},
	{"latency", KEY_LATENCY, "CYCLES", 0,
	 "The same, but of loads only those that take longer than this, where the hardware can", 0},
	{"off-cpu", KEY_OFF_CPU, NULL, 0, "Time spent waiting too, and scheduling statistics", 0},
	{"exact", KEY_EXACT, NULL, 0,
	 "Sample nothing, and count every instruction, call, load and store of a command, under a tracer",
	 0},
	{"vmlinux", 'k', "FILE", 0, "Take the kernel's names and lines from FILE", 0},
	{"as-user", KEY_AS_USER, "NAME", OPTION_ARG_OPTIONAL,
	 "As root, run the command as NAME, or as the user who ran sudo", 0},
	{NULL, 0, NULL, 0, "The session:", 3},
	{"session-dir", 'd', "DIR", 0, "Write under DIR (default ./" SESSION_LOCAL_DIR ")", 0},
	{"append", 'a', NULL, 0, "Add to the current session", 0},
	{"detach", KEY_DETACH, "PID", 0,
	 "Have the operf with this process id finish its session, and leave its command running",
	 0},
	{"separate-thread", 't', NULL, 0, "Have reports show a column for each thread", 0},
	{"separate-cpu", 'c', NULL, 0, "Have reports show a column for each CPU", 0},
	{"callgraph", 'g', NULL, 0, "No effect: call stacks are always recorded", 0},
	{"lazy-conversion", 'l', NULL, 0, "No effect", 0},
	{"verbose", 'V', "LIST", 0,
	 "Show the events opened and debug files tried: all, debug, record, convert, misc, sfile or arcs",
	 -1},
	{"help", 'h', NULL, 0, "Print this help", -1},
	{"usage", 'u', NULL, OPTION_ALIAS, NULL, -1},
	{0},
};

static const struct passwd *find_user(const char *name)
{
	uid_t invoker = ownership_of_invoker().uid;
	if (geteuid() != 0 || (!name && invoker == (uid_t)-1))
		cli_check(error_new("--as-user is for root; run 'sudo operf --as-user COMMAND'"));
	const struct passwd *user = name ? getpwnam(name) : getpwuid(invoker);
	if (!user)
		cli_check(error_new("--as-user: there is no user %s",
				    name ? name : "with sudo's id"));
	return user;
}

// A thread's id stands for its process.
static pid_t find_process(const char *text)
{
	pid_t id = (pid_t)cli_number("--pid", text, 1, INT32_MAX);
	autofree char *path = format_text("/proc/%d/status", id),
		      *leader = file_read_field(path, "Tgid");
	return leader ? (pid_t)strtol(leader, NULL, 10) : id;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	struct collector_options *collect = &options->collect;
	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = state->child_inputs[1] = &options->analyses;
		break;
	case KEY_EXACT:
		options->exact = true;
		break;
	case KEY_DETACH:
		supervise_detach(argument);
	case 'p':
	case 's':
		collect->target = key == 's' ? (struct target){.kind = TARGET_SYSTEM}
					     : (struct target){.kind = TARGET_PROCESS,
							       .pid = find_process(argument)};
		options->targets++;
		break;
	case ARGP_KEY_ARG:
		options->command = state->argv + state->next - 1;
		options->targets++;
		state->next = state->argc;
		break;
	case ARGP_KEY_END:
		if (options->targets != 1)
			argp_error(state,
				   "name exactly one of: a command, --pid PID, --system-wide");
		break;
	case 'e':
		strings_add(&collect->events, "%s", argument);
		break;
	case 'F':
		collect->frequency_hz = cli_number("-F", argument, 1, 1000000);
		break;
	case KEY_LATENCY:
		collect->least_latency = cli_number("--latency", argument, 3, UINT16_MAX);
		collect->memory = true;
		break;
	case KEY_MEMORY:
		collect->memory = true;
		break;
	case KEY_OFF_CPU:
		collect->off_cpu = true;
		break;
	case 'k':
		collect->vmlinux = argument;
		break;
	case KEY_AS_USER:
		options->user = find_user(argument);
		break;
	case 'd':
		options->directory = argument;
		break;
	case 'a':
		options->append = true;
		break;
	case 't':
		collect->separate_thread = true;
		break;
	case 'c':
		collect->separate_cpu = true;
		break;
	case 'V':
		collect->log = cli_choices("--verbose", argument,
					   "all, debug, record, convert, misc, sfile, arcs")
				       ? stderr
				       : NULL;
		break;
	case 'h':
	case 'u':
		argp_state_help(state, stderr, ARGP_HELP_STD_HELP & ~ARGP_HELP_EXIT_OK);
		exit(1);
	default:
		return key == 'g' || key == 'l' ? 0 : ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static char *describe_target(const struct options *options)
{
	if (options->collect.target.kind == TARGET_SYSTEM)
		return xstrdup("the whole system");
	if (!options->command)
		return format_text("process %d", options->collect.target.pid);
	// Only the program is kept, since arguments may hold secrets and sessions get passed
	// around.
	return xstrdup(options->command[0]);
}

struct recording {
	struct workload workload;
	struct supervisor *supervisor;
	struct collector *collector;
	struct session *session;
	time_t started;
	size_t notes_said;
};

static void say_new_notes(struct recording *recording)
{
	const string_vec *notes = collector_notes(recording->collector);
	while (recording->notes_said < notes->count && !recording->session->job.rank)
		cli_say("%s", notes->at[recording->notes_said++]);
}

// Root may profile anyone's process, whose names are not for all to read.
static bool is_of_another_user(const struct options *options)
{
	return options->user ? options->user->pw_uid != confine_invoker()
			     : !options->command && geteuid() == 0;
}

static struct error *start(struct options *options, struct recording *recording)
{
	struct collector_options *collect = &options->collect;
	TRY(collector_create(collect, &recording->collector));
	if (collect->waste)
		TRY(feed_check_watchpoints());
	TRY(collector_open(recording->collector, collect));
	TRY(confine_enter());
	struct ownership ownership = ownership_of_invoker();
	ownership.private = collector_sees_kernel(recording->collector) ||
			    collect->target.kind == TARGET_SYSTEM || is_of_another_user(options);
	TRY(session_open(options->directory, options->append, ownership, &recording->session));
	TRY(analysis_check_session(recording->session, &options->analyses, true));
	TRY(collector_start(recording->collector, collect, recording->session));
	say_new_notes(recording);
	if (!options->command)
		printf("operf: Press Ctl-c or 'kill -SIGINT %d' to stop profiling\n", getpid());
	fflush(stdout);
	supervise_tell_start();
	recording->started = time(NULL);
	TRY(supervisor_release(recording->supervisor));
	TRY(session_commit(recording->session));
	return collector_open_logs(recording->collector);
}

static uint64_t count(const struct recording *recording, enum counter counter)
{
	return recorder_count(collector_recorder(recording->collector), counter);
}

static void write_log(const struct recording *recording)
{
	char started[32], stopped[32];
	autofclose FILE *log = NULL;
	// The session holds the same figures, so it does no harm if the log is another user's.
	error_free(session_open_log(recording->session, "operf.log", O_APPEND, &log));
	if (log)
		fprintf(log,
			"Profiling started at %sProfiling stopped at %sNr. samples: %" PRIu64
			"\nNr. records lost: %" PRIu64 "\nNr. times throttled: %" PRIu64 "\n\n",
			ctime_r(&recording->started, started),
			ctime_r(&(time_t){time(NULL)}, stopped), count(recording, COUNT_SAMPLES),
			count(recording, COUNT_LOST), count(recording, COUNT_THROTTLED));
}

static void tell_outcome(const struct options *options, const struct recording *recording)
{
	if (count(recording, COUNT_LOST))
		cli_say("%" PRIu64 " records were lost; a lower rate or a higher 'ulimit -l' helps",
			count(recording, COUNT_LOST));
	supervise_tell_outcome(&recording->workload, options->directory);
}

static int timeout_ms(void *recording)
{
	return collector_timeout_ms(((struct recording *)recording)->collector);
}

static struct error *step(void *context)
{
	struct recording *recording = context;
	TRY(collector_step(recording->collector));
	say_new_notes(recording);
	return NULL;
}

static char *progress(void *recording)
{
	return format_text("%" PRIu64 " samples, %" PRIu64 " lost", count(recording, COUNT_SAMPLES),
			   count(recording, COUNT_LOST));
}

static int record_exactly(struct options *options)
{
	const struct collector_options *collect = &options->collect;
	if (!options->command)
		return cli_report(error_new(
			"exact mode runs a command under its tracer, and cannot attach; name a command, or leave --exact, --reuse and --save-trace out"));
	if (collect->events.count || collect->frequency_hz || collect->least_latency ||
	    collect->off_cpu || collect->separate_cpu || collect->vmlinux)
		return cli_report(error_new(
			"-e, -F, -c, -k, --latency and --off-cpu are for sampling, and exact mode samples nothing"));
	options->analyses.memory = collect->memory;
	return exact_record(&(struct exact_run){options->command, options->directory, options->user,
						options->append, collect->separate_thread,
						&options->analyses});
}

static struct error *prepare_confinement(const struct options *options)
{
	cleanup(confinement_deinit) struct confinement confinement = {.invoker = confine_invoker(),
								      .lets_go = options->command};
	confinement_add_session(&confinement, options->directory);
	struct feed *feed = options->collect.feed;
	if (feed)
		vec_push(&confinement.kept, feed->fd);
	pid_t holder;
	TRY(confine_prepare(&confinement, &holder));
	if (feed)
		feed_set_holder(feed, holder);
	return NULL;
}

// --memory can do without the agent, and its report then says that heap blocks are unknown.
static struct error *share_agent_with_user(struct options *options)
{
	struct feed **feed = &options->collect.feed;
	struct error *error = *feed && options->user ? holder_start(*feed, options->user) : NULL;
	if (!error || options->collect.waste)
		return error;
	cli_say("%s.", error->message);
	error_free(error);
	feed_destroy(take(*feed));
	return NULL;
}

// Returns 0, or our exit status for a failure.
static int record(struct options *options, struct recording *recording)
{
	struct feed **feed = &options->collect.feed;
	bool memory = options->collect.memory, watches = options->collect.waste;
	if ((options->command && (memory || watches) &&
	     cli_report(feed_create(watches, memory, feed))) ||
	    cli_report(prepare_confinement(options)) || cli_report(share_agent_with_user(options)))
		return EXIT_SET_UP;
	if (options->command) {
		recording->workload =
			(struct workload){.name = *options->command, .is_witnessed = true};
		if (cli_report(workload_fork(&recording->workload, options->command,
					     *feed ? &(*feed)->environment : NULL, options->user)))
			return EXIT_SET_UP;
		options->collect.target.pid = recording->workload.pid;
	}
	recording->supervisor = supervisor_create(&recording->workload);
	struct error *error = start(options, recording);
	int failure = error ? EXIT_SET_UP : EXIT_RECORDER;
	if (!error)
		error = supervisor_run(
			recording->supervisor,
			&(struct supervised){.fd = collector_fd(recording->collector),
					     .timeout_ms = timeout_ms,
					     .step = step,
					     .progress = progress,
					     .context = recording,
					     .process = options->collect.target.pid});
	if (!error)
		error = collector_finish(recording->collector);
	if (supervisor_report(recording->supervisor, error))
		return failure;
	if (!recording->session->job.ranks)
		write_log(recording);
	say_new_notes(recording);
	tell_outcome(options, recording);
	return 0;
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {
		{&live_argp, 0, "Analyses; all but --redundancy imply --exact:", 2},
		{&trace_argp, 0, NULL, 2},
		{0}};
	static const struct argp argp = {
		.options = option_list,
		.children = children,
		.parser = parse_option,
		.args_doc = "COMMAND [ARGUMENT...]\n--pid PID\n--system-wide",
		.doc = "Record where a program spends its time, with whole call stacks.\v"
		       "opreport shows the result. operf exits with the command's status; with 1 if it could not start, and 2 if it could not write.",
	};
	struct options options = {.directory = SESSION_LOCAL_DIR, .analyses = ANALYSIS_DEFAULTS};
	descriptors_reserve_standard();
	cli_parse(&argp, argc, argv, ARGP_IN_ORDER | ARGP_NO_HELP, &options);
	const struct analysis_options *analyses = &options.analyses;
	if (analyses->waste.burst_on && !analyses->waste.kinds)
		return cli_report(error_new("--bursts applies to --redundancy; add that"));
	if (options.exact || analyses->reuse || analyses->save_directory ||
	    analyses->context_limit || analyses->waste.burst_on) {
		int status = record_exactly(&options);
		strings_free(&options.collect.events);
		return status;
	}
	if (analyses->waste.kinds && !options.command)
		return cli_report(error_new(
			"--redundancy loads an agent into a command that operf starts; name one"));
	if (analyses->waste.kinds) {
		options.collect.waste = &analyses->waste;
		options.collect.frequency_hz = options.collect.frequency_hz ?: WATCHING_HZ;
	}
	autofree char *description = describe_target(&options);
	options.collect.command = description;
	struct recording recording = {0};
	int failure = record(&options, &recording);

	feed_destroy(options.collect.feed);
	collector_destroy(recording.collector);
	session_close(recording.session);
	strings_free(&options.collect.events);
	return supervisor_finish(recording.supervisor, failure);
}
