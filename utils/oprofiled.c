// SPDX-License-Identifier: GPL-2.0-or-later
/* oprofiled: the system-wide collection daemon. */
#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "daemon/service/requests.h"
#include "utils/cli.h"

struct options {
	bool detach, paused, verbose;
};

static const struct argp_option option_list[] = {
	{"detach", 'd', NULL, 0, "Go into the background once it is ready", 0},
	{"paused", 'p', NULL, 0, "Wait for 'opcontrol --start'", 0},
	{"verbose", 'V', NULL, 0, "Log the events opened and the debug files tried", 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	(void)argument;
	if (key != 'd' && key != 'p' && key != 'V')
		return ARGP_ERR_UNKNOWN;
	*(key == 'd' ? &options->detach : key == 'p' ? &options->paused : &options->verbose) = true;
	return 0;
}

// Returns in the child, with a pipe on which the parent waits for a byte that says it is ready.
static int detach(void)
{
	int ends[2];
	closefrom(STDERR_FILENO + 1);
	pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
	if (child < 0)
		exit(cli_report(error_os(errno, "start the daemon")));
	close(ends[child ? 1 : 0]);
	if (child) {
		char ready;
		bool started = TEMP_FAILURE_RETRY(read(ends[0], &ready, 1)) == 1;
		if (!started)
			waitpid(child, NULL, 0);
		exit(!started);
	}
	setsid();
	return ends[1];
}

static struct error *leave_terminal(const struct service *service, int ready)
{
	autoclose int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDOUT_FILENO);
	dup2(service->log ? fileno(service->log) : nothing, STDERR_FILENO);
	return write(ready, "", 1) < 0 ? error_os(errno, "go into the background") : NULL;
}

static struct error *run(const struct options *options, struct control *control)
{
	cleanup(settings_deinit) struct settings settings;
	settings_init(&settings);
	TRY(settings_load(&settings));
	autoclose int ready = options->detach ? detach() : -1;
	autoclose int signals = requests_take_signals();
	TRY(control_open(control));
	if (ready >= 0 && chdir("/") < 0)
		return error_os(errno, "go into the background");

	struct service service;
	struct error *error = service_open(&service, &settings, options->verbose);
	if (!error && !options->paused) // a failure is logged, and it waits for room
		error_free(service_start(&service));
	if (!error && ready >= 0)
		error = leave_terminal(&service, ready);
	if (!error)
		requests_serve(&service, control, signals);
	struct error *closing = service_close(&service);
	if (error)
		error_free(closing);
	return error ? error : closing;
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.doc = "Profile the whole system, with the settings that opcontrol has saved.\vIt runs in the foreground; 'opcontrol --start' and 'systemctl start oprofiled' are the usual ways to start it.",
	};
	struct options options = {0};
	cli_parse(&argp, argc, argv, 0, &options);
	struct control control = {.lock = -1, .listener = -1};
	struct error *error = run(&options, &control);
	// Whoever asked for the shutdown hears of it last, when another daemon can start.
	control_stop_listening(&control);
	while (control.count) {
		const char *request = control.clients->request;
		const char *failure = error ? error->message
				      : request && equal(request, "shutdown")
					      ? NULL
					      : "the daemon has ended";
		control_reply(&control, control.clients, failure ? error_new("%s", failure) : NULL,
			      "");
	}
	return cli_report(error);
}
