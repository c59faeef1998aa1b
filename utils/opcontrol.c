// SPDX-License-Identifier: GPL-2.0-or-later
/* opcontrol: sets up, starts and stops the daemon. */
#include <errno.h>
#include <inttypes.h>

#include "daemon/service/service.h"
#include "libop/base/directory.h"
#include "libop/base/text.h"
#include "utils/cli.h"
#include "utils/control_actions.h"

// A key from KEY_SETTING on is that plus an enum setting, whose value is the argument as it is.
enum {
	KEY_INIT = 0x100,
	KEY_DEINIT,
	KEY_START_DAEMON,
	KEY_RESET,
	KEY_SAVE,
	KEY_STATUS,
	KEY_SETUP,
	KEY_NO_VMLINUX,
	KEY_SETTING
};

static const struct argp_option option_list[] = {
	{NULL, 0, NULL, 0, "Actions, one at a time:", 1},
	{"start", 's', NULL, 0, "Sample, starting the daemon if need be", 0},
	{"start-daemon", KEY_START_DAEMON, NULL, 0, "Start the daemon, paused", 0},
	{"dump", 'd', NULL, 0, "Return once opreport can see every sample so far", 0},
	{"stop", 't', NULL, 0, "Dump and pause", 0},
	{"shutdown", 'h', NULL, 0, "Dump and end the daemon", 0},
	{"reset", KEY_RESET, NULL, 0, "Erase the current session", 0},
	{"save", KEY_SAVE, "NAME", 0, "Rename the current session, and begin a new one", 0},
	{"status", KEY_STATUS, NULL, 0, "Show the daemon's state and the settings", 0},
	{"list-events", 'l', NULL, 0, "As ophelp", 0},
	{"init", KEY_INIT, NULL, 0, "No effect", 0},
	{"deinit", KEY_DEINIT, NULL, 0, "End the daemon, if it is running", 0},
	{NULL, 0, NULL, 0, "Settings, which are saved and apply from the daemon's next start:", 2},
	{"setup", KEY_SETUP, NULL, 0, "May stand before settings", 0},
	{"event", 'e', "SPEC", 0, "An event, as for operf, or 'default'; may be repeated", 0},
	{"frequency", KEY_SETTING + SET_FREQUENCY, "HZ", 0,
	 "Samples a second on each CPU; 0 for the default, 997", 0},
	{"memory", KEY_SETTING + SET_MEMORY, "yes|no", OPTION_ARG_OPTIONAL,
	 "Sample memory accesses", 0},
	{"off-cpu", KEY_SETTING + SET_OFF_CPU, "yes|no", OPTION_ARG_OPTIONAL,
	 "Record time spent waiting, and scheduling", 0},
	{"image", 'i', "PATHS", 0, "Record only these programs and libraries, or 'all'", 0},
	{"session-dir", KEY_SETTING + SET_SESSION_DIR, "DIR", 0,
	 "Where sessions go (default " SESSION_SYSTEM_DIR ")", 0},
	{"keep", KEY_SETTING + SET_KEEP, "AGE", 0,
	 "Delete samples older than AGE, such as 7d (default: forever)", 0},
	{"disk-budget", KEY_SETTING + SET_DISK_BUDGET, "SIZE", 0,
	 "Pause when the session is this large (default 10G), or 'none'", 0},
	{"compact-after", KEY_SETTING + SET_COMPACT_AFTER, "AGE", 0,
	 "Keep older samples' times only to the second (default 1h), or 'never'", 0},
	{"pprof-every", KEY_SETTING + SET_PPROF_EVERY, "TIME", 0,
	 "Write each interval's samples, such as 60s, to a file in DIR/" PUBLISHER_DIRECTORY
	 "; or 'never' (the default)",
	 0},
	{"pprof-files", KEY_SETTING + SET_PPROF_FILES, "N", 0,
	 "Keep only the newest N of those files (default 100)", 0},
	{"separate", 'p', "LIST", 0,
	 "What reports keep apart by default: none, lib, kernel, thread, cpu or all", 0},
	{"callgraph", 'c', "DEPTH", 0, "No effect: whole call stacks are always recorded", 0},
	{"vmlinux", KEY_SETTING + SET_VMLINUX, "FILE", 0,
	 "Take the kernel's names and lines from FILE", 0},
	{"no-vmlinux", KEY_NO_VMLINUX, NULL, 0, "Take its names from /proc/kallsyms (the default)",
	 0},
	{"verbose", 'V', "LIST", OPTION_ARG_OPTIONAL,
	 "With a start: log the events opened and the debug files tried", 0},
	{NULL, 0, NULL, 0, "Settings of OProfile's kernel driver, which have no effect:", 3},
	{"buffer-size", KEY_SETTING + SET_BUF_SIZE, "N", 0, "", 0},
	{"buffer-watershed", KEY_SETTING + SET_BUF_WATERSHED, "N", 0, "", 0},
	{"cpu-buffer-size", KEY_SETTING + SET_CPU_BUF_SIZE, "N", 0, "", 0},
	{"note-table-size", KEY_SETTING + SET_NOTE_SIZE, "N", 0, "", 0},
	{"kernel-range", KEY_SETTING + SET_KERNEL_RANGE, "START,END", 0, "", 0},
	{"xen", KEY_SETTING + SET_XENIMAGE, "FILE", 0, "", 0},
	{"active-domains", KEY_SETTING + SET_ACTIVE_DOMAINS, "LIST", 0, "", 0},
	{"s390hwsampbufsize", KEY_SETTING + SET_S390_BUFFER, "N", 0, "", 0},
	{0},
};

struct options {
	int action;
	const char *name;
	bool setup, verbose;
	VEC(struct change {
		int key;
		const char *text;
	}) changes;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	bool is_letter = key > 0 && key < 128;
	if ((key >= KEY_INIT && key <= KEY_STATUS) || (is_letter && strchr("sdthl", key))) {
		if (options->action && options->action != key)
			argp_error(state, "give one action at a time");
		options->action = key;
		options->name = argument;
	} else if ((key >= KEY_NO_VMLINUX && key < KEY_SETTING + SETTINGS) ||
		   (is_letter && strchr("eipc", key))) {
		vec_push(&options->changes, {key, argument ? argument : "yes"});
	} else if (key == 'V') {
		options->verbose = cli_choices("--verbose", argument ? argument : "all",
					       "all, sfile, arcs, samples, module, misc, ext");
	} else if (key == KEY_SETUP) {
		options->setup = true;
	} else if (key == ARGP_KEY_ARG && options->verbose) { // OProfile took --verbose LIST
		cli_choices("--verbose", argument, "all, sfile, arcs, samples, module, misc, ext");
	} else if (key == ARGP_KEY_NO_ARGS && state->argc == 1) {
		argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static struct error *set_separation(struct settings *settings, const char *list)
{
	enum { LIB = 1, KERNEL = 2, LIBRARY = 16, ALL = 32, NONE = 64 };
	unsigned chosen =
		cli_choices("--separate", list, "lib, kernel, thread, cpu, library, all, none");
	chosen |= chosen & ALL ? LIBRARY - 1 : chosen & (LIBRARY | KERNEL) ? LIB : 0;
	for (int i = 0; i < 4; i++)
		TRY(settings_set(settings, SET_SEPARATE_LIB + i, chosen >> i & 1 ? "1" : "0"));
	return NULL;
}

// The daemon runs elsewhere, so paths are made absolute.
static struct error *set_paths(struct settings *settings, enum setting key, const char *text)
{
	autostrings string_vec paths = {0};
	strings_split(&paths, text, key == SET_IMAGE_FILTER ? "," : "");
	autofree char *here = getcwd(NULL, 0);
	vec_each (path, &paths) {
		// Whether a link may be followed to write is for the daemon's broker to judge.
		char *real = key == SET_SESSION_DIR ? NULL : realpath(*path, NULL);
		if (!real && key == SET_VMLINUX)
			return error_os(errno, "--vmlinux=%s", *path);
		if (!real)
			real = **path == '/' || !here ? xstrdup(*path)
						      : concat(here, "/", *path, NULL);
		free(*path);
		*path = real;
		if (key == SET_SESSION_DIR && !strstr(real, "..")) {
			*path = path_without_dots(real);
			free(real);
		}
	}
	autofree char *joined = strings_join(&paths, ",");
	return settings_set(settings, key, joined);
}

// Events are saved in full, as --status shows them.
static struct error *add_event(struct settings *settings, const char *spec)
{
	static const char *const rest[] = {":0:1:1", ":1:1", ":1"};
	cleanup(machine_deinit) struct machine machine;
	cleanup(events_free) event_vec parsed = {0};
	machine_init_here(&machine);
	if (equal(spec, "default"))
		return NULL;
	TRY(events_parse(&machine, spec, true, &parsed));
	const struct event *event = parsed.at;
	size_t fields = 0;
	for (const char *at = spec + MIN(strlen(event->name), strlen(spec)); *at; at++)
		fields += *at == ':';
	if (parsed.count > 1 || !fields || fields > ARRAY_SIZE(rest) || strchr(spec, ','))
		strings_add(&settings->events, "%s", spec);
	else if (fields == 1)
		strings_add(&settings->events, "%s:%" PRIu64 "%s", spec, event->unit_mask, rest[1]);
	else
		strings_add(&settings->events, "%s%s", spec, rest[fields - 1]);
	return NULL;
}

static struct error *apply(struct settings *settings, struct change change)
{
	switch (change.key) {
	case 'e':
		return add_event(settings, change.text);
	case 'p':
		return set_separation(settings, change.text);
	case 'c':
		return settings_set(settings, SET_CALLGRAPH, change.text);
	case 'i':
		return set_paths(settings, SET_IMAGE_FILTER,
				 equal(change.text, "all") ? "" : change.text);
	case KEY_NO_VMLINUX:
		return settings_set(settings, SET_VMLINUX, "");
	case KEY_SETTING + SET_SESSION_DIR:
	case KEY_SETTING + SET_VMLINUX:
		return set_paths(settings, change.key - KEY_SETTING, change.text);
	default:
		return settings_set(settings, change.key - KEY_SETTING, change.text);
	}
}

// Nothing is saved unless the daemon could start with it.
static struct error *change_settings(const struct options *options, struct settings *settings)
{
	vec_each (change, &options->changes)
		if (change->key == 'e')
			strings_free(&settings->events);
	vec_each (change, &options->changes)
		TRY(apply(settings, *change));
	TRY(settings_check(settings));
	struct collector_options trial = service_options(settings);
	struct collector *collector;
	TRY(collector_create(&trial, &collector));
	vec_each (note, collector_notes(collector))
		cli_say("%s", *note);
	collector_destroy(collector);
	return settings_save(settings);
}

static struct error *check_options(const struct options *options)
{
	bool starts = options->action == 's' || options->action == KEY_START_DAEMON;
	if (geteuid() != 0 &&
	    (options->changes.count || (options->action != 'd' && options->action != 'l')))
		return error_new(
			"only root may use more than --dump and --list-events; use sudo, or operf, which needs no root");
	if (options->setup && !options->changes.count)
		return error_new("--setup needs settings to go with it");
	if (options->verbose && !starts)
		return error_new("--verbose goes with --start or --start-daemon");
	vec_each (change, &options->changes)
		if (options->action && !starts && change->key != KEY_SETTING + SET_SESSION_DIR)
			return error_new(
				"settings stand alone, or go with --start or --start-daemon");
	return NULL;
}

static struct error *act(const struct options *options)
{
	TRY(check_options(options));
	cleanup(settings_deinit) struct settings settings;
	settings_init(&settings);
	// These must work even while daemonrc has a mistake in it.
	bool ends =
		options->action == 't' || options->action == 'h' || options->action == KEY_DEINIT;
	if (options->changes.count || !(ends || options->action == 'd' || options->action == 'l'))
		TRY(settings_load(&settings));
	if (options->changes.count)
		TRY(change_settings(options, &settings));
	if (ends)
		return action_stop(options->action != 't', options->action == KEY_DEINIT);
	switch (options->action) {
	case 's':
	case KEY_START_DAEMON:
		return action_start(&settings, options->action == 's', options->verbose);
	case 'd':
		return action_dump();
	case KEY_RESET:
	case KEY_SAVE:
		return action_renew(&settings, options->name);
	case KEY_STATUS:
		return action_status(&settings);
	case 'l':
		return action_list_events();
	default:
		return NULL;
	}
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.doc = "Control oprofiled, which profiles the whole system for as long as you like.\vopreport reads its session while it runs.",
	};
	struct options options = {0};
	cli_parse(&argp, argc, argv, 0, &options);
	int status = cli_report(act(&options));
	vec_free(&options.changes);
	return status;
}
