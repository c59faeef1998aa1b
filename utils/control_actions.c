// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/control_actions.h"

#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/wait.h>

#include "daemon/service/control.h"
#include "daemon/service/service.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/profile/session.h"
#include "utils/cli.h"

struct daemon_state {
	char *reply; // NULL if none is running; the rest point into it
	const char *pid, *state, *directory, *event, *obstacle, *notice;
};

static void daemon_state_deinit(struct daemon_state *daemon)
{
	free(daemon->reply);
}

// The process id of a daemon that is running although its socket is gone, or 0.
static long unreachable_daemon(void)
{
	if (control_socket_exists())
		return 0;
	cleanup(settings_deinit) struct settings settings;
	settings_init(&settings);
	error_free(settings_load(&settings));
	long pid = file_read_number(0, "%s/lock", settings.texts[SET_SESSION_DIR]);
	autofree char *name = file_read_text("/proc/%ld/comm", pid);
	return name && equal(name, "oprofiled") && process_is_running((pid_t)pid) ? pid : 0;
}

static struct error *ask(const char *request, char **reply)
{
	TRY(control_ask(request, reply));
	long pid = *reply ? 0 : unreachable_daemon();
	return pid ? error_new(
			     "the daemon is running, but its socket in %s is gone; 'kill %ld' ends it and loses nothing",
			     runtime_directory(), pid)
		   : NULL;
}

static struct error *ask_state(struct daemon_state *daemon)
{
	free(daemon->reply);
	TRY(ask("status", &daemon->reply));
	const char **fields[] = {&daemon->pid,	 &daemon->state,    &daemon->directory,
				 &daemon->event, &daemon->obstacle, &daemon->notice};
	char *rest = daemon->reply;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		*fields[i] = rest ? strsep(&rest, "\n") : "";
	return NULL;
}

static struct error *tell(const char *request)
{
	autofree char *reply = NULL;
	TRY(ask(request, &reply));
	if (reply && *reply)
		cli_say("%s", reply);
	return reply ? NULL : error_new("no daemon is running; 'opcontrol --start' starts one");
}

static void print_line(const char *title, const char *text)
{
	fputs(title, stdout);
	text_write(stdout, text, ESCAPE_TERMINAL);
	putchar('\n');
}

// The commands are installed together, so each is found beside this one.
static struct error *run_sibling(const char *name, const char *const *options)
{
	autofree char *self = realpath("/proc/self/exe", NULL);
	autofree char *path = format_text("%.*s%s", self ? (int)(lbasename(self) - self) : 0,
					  self ? self : "", name);
	const char *arguments[8] = {path};
	for (size_t i = 0; options[i]; i++)
		arguments[i + 1] = options[i];
	pid_t child;
	int status = 0;
	fflush(stdout);
	int failure = posix_spawnp(&child, path, NULL, NULL, (char *const *)arguments, environ);
	if (failure)
		return error_os(failure, "run %s", path);
	TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
	return status ? error_new("%s failed", name) : NULL;
}

struct error *action_list_events(void)
{
	return run_sibling("ophelp", (const char *[]){NULL});
}

static struct error *start_daemon(const struct settings *settings, bool verbose)
{
	autofree char *lock = concat(settings->texts[SET_SESSION_DIR], "/lock", NULL);
	if (access(lock, F_OK) == 0)
		fprintf(stderr, "Detected stale lock file. Removing.\n");
	TRY(run_sibling("oprofiled", (const char *[]){"--detach", "--paused",
						      verbose ? "--verbose" : NULL, NULL}));
	cleanup(daemon_state_deinit) struct daemon_state daemon = {0};
	TRY(ask_state(&daemon));
	if (!settings->events.count && !settings->numbers[SET_MEMORY])
		print_line("Using default event: ", daemon.event);
	autofree char *log = concat(daemon.directory, "/samples/oprofiled.log", NULL);
	print_line("Using log file ", log);
	puts("Daemon started.");
	return NULL;
}

struct error *action_start(const struct settings *settings, bool sample, bool verbose)
{
	cleanup(daemon_state_deinit) struct daemon_state daemon = {0};
	TRY(ask_state(&daemon));
	if (!daemon.reply)
		TRY(start_daemon(settings, verbose));
	if (!sample)
		return NULL;
	TRY(tell("start"));
	puts("Profiler running.");
	return NULL;
}

struct error *action_stop(bool shut_down, bool quiet)
{
	cleanup(daemon_state_deinit) struct daemon_state daemon = {0};
	TRY(ask_state(&daemon));
	if (!daemon.reply) {
		fputs(quiet ? "" : "Daemon not running\n", stderr);
		return NULL;
	}
	puts("Stopping profiling.");
	if (shut_down)
		puts("Killing daemon.");
	return tell(shut_down ? "shutdown" : "stop");
}

struct error *action_dump(void)
{
	return tell("dump");
}

struct error *action_renew(const struct settings *settings, const char *name)
{
	cleanup(daemon_state_deinit) struct daemon_state daemon = {0};
	TRY(ask_state(&daemon));
	// A daemon that was started with another directory keeps to that one.
	if (daemon.reply && equal(daemon.directory, settings->texts[SET_SESSION_DIR])) {
		autofree char *request = concat(name ? "save " : "reset", name, NULL);
		TRY(tell(request));
		puts("Signalling daemon... done");
		return NULL;
	}
	struct session *session;
	TRY(service_confine(settings));
	TRY(session_open(settings->texts[SET_SESSION_DIR], SESSION_DAEMON,
			 (struct ownership){.uid = -1, .private = true}, &session));
	struct error *error = session_check_name(session, name);
	if (!error)
		error = session_renew(session, name);
	session_close(session);
	return error;
}

static void print_settings(const struct settings *settings)
{
	static const char *const separations[] = {"library", "kernel", "thread", "cpu"};
	static const struct {
		enum setting key;
		const char *title;
	} if_set[] = {
		{SET_BUF_SIZE, "Buffer size: "},
		{SET_BUF_WATERSHED, "CPU buffer watershed: "},
		{SET_CPU_BUF_SIZE, "CPU buffer size: "},
		{SET_FREQUENCY, "Frequency: "},
		{SET_MEMORY, "Memory accesses: "},
		{SET_OFF_CPU, "Off-CPU time: "},
		{SET_KEEP, "Keep: "},
	};
	vec_each (event, &settings->events) {
		autofree char *title = format_text("Event %td: ", event - settings->events.at);
		print_line(title, *event);
	}
	autostrings string_vec words = {0};
	for (size_t i = 0; i < ARRAY_SIZE(separations); i++)
		if (settings->numbers[SET_SEPARATE_LIB + i])
			strings_add(&words, "%s", separations[i]);
	autofree char *separate = strings_join(&words, " ");
	print_line("Separate options: ", words.count ? separate : "none");
	print_line("vmlinux file: ", settings->texts[SET_VMLINUX]);
	print_line("Image filter: ",
		   *settings->texts[SET_IMAGE_FILTER] ? settings->texts[SET_IMAGE_FILTER] : "none");
	printf("Call-graph depth: %" PRIu64 "\n", settings->numbers[SET_CALLGRAPH]);
	for (size_t i = 0; i < ARRAY_SIZE(if_set); i++)
		if (settings->numbers[if_set[i].key])
			print_line(if_set[i].title, settings->texts[if_set[i].key]);
	if (settings->numbers[SET_PPROF_EVERY])
		printf("pprof files: every %s, the newest %" PRIu64 " kept\n",
		       settings->texts[SET_PPROF_EVERY], settings->numbers[SET_PPROF_FILES]);
}

struct error *action_status(const struct settings *settings)
{
	cleanup(daemon_state_deinit) struct daemon_state daemon = {0};
	long pid = unreachable_daemon();
	if (pid) {
		printf("Daemon unreachable: pid %ld\n", pid);
		cli_report(ask_state(&daemon));
		return NULL;
	}
	TRY(ask_state(&daemon));
	if (daemon.reply)
		printf("Daemon %s: pid %s\n", daemon.state, daemon.pid);
	else
		puts("Daemon not running");
	print_line("Session-dir: ",
		   daemon.reply ? daemon.directory : settings->texts[SET_SESSION_DIR]);
	print_settings(settings);
	if (*daemon.obstacle)
		print_line("Paused because ", daemon.obstacle);
	if (*daemon.notice)
		print_line("Note: ", daemon.notice);
	return NULL;
}
