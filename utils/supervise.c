// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/supervise.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "libop/base/clock.h"
#include "libop/profile/job.h"
#include "utils/cli.h"
#include "utils/descriptors.h"
#include "utils/relay.h"
#include "utils/terminal.h"

#define QUIET_NS (2 * NS_PER_S) // shorter runs get no status line, and shorter shutdowns no notice

enum { TICK_MS = 100 };

struct supervisor {
	struct workload *workload;
	struct job_control control;
	struct status_line status;
	bool is_interactive; // the terminal has been seen in use, and gets no status line any more
	bool is_over;	     // the user has sent a signal or detached, or the command has ended

	// With a command:
	struct relay *relay;
	struct descriptors descriptors;
	uint64_t settled_ns; // the time of the last request to end that needs no notice
	bool has_given_notice, is_detached;

	// Without one:
	int signals;
	bool has_target_ended;
};

// Returns a descriptor that reads the signals that end a recording.
static int take_ending_signals(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGQUIT);
	struct sigaction hangup;
	if (sigaction(SIGHUP, NULL, &hangup) == 0 &&
	    hangup.sa_handler != SIG_IGN) // not under nohup
		sigaddset(&set, SIGHUP);
	sigprocmask(SIG_BLOCK, &set, NULL);
	// These two come with an error from the call that raised them.
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

struct supervisor *supervisor_create(struct workload *workload)
{
	struct supervisor *supervisor = xmalloc(sizeof(*supervisor));
	*supervisor = (struct supervisor){.workload = workload, .signals = -1};
	job_control_init(&supervisor->control, workload);
	if (workload->pid) {
		supervisor->relay = relay_create(&supervisor->control);
		descriptors_init(&supervisor->descriptors);
	} else {
		supervisor->signals = take_ending_signals();
	}
	return supervisor;
}

struct error *supervisor_release(struct supervisor *supervisor)
{
	if (!supervisor->relay)
		return NULL;
	TRY(relay_start(supervisor->relay));
	descriptors_let_go(&supervisor->descriptors);
	return workload_release(supervisor->workload);
}

// In the background, the terminal's modes are those of another's prompt.
static bool is_at_prompt(const struct supervisor *supervisor)
{
	return job_control_is_in_front(&supervisor->control) &&
	       terminal_is_in_use(supervisor->control.terminal);
}

// A program that answers SIGINT with a prompt was not asked to end.
static void give_notice(struct supervisor *supervisor, struct relay_news news)
{
	if (supervisor->has_given_notice || news.request_ns == supervisor->settled_ns)
		return;
	if (is_at_prompt(supervisor)) {
		supervisor->settled_ns = news.request_ns;
	} else if (monotonic_ns() - news.request_ns > QUIET_NS) {
		supervisor->has_given_notice = true;
		status_line_clear(&supervisor->status);
		cli_say("waiting for %s (process %d), which has not ended since SIG%s. To stop recording and leave it running: %s --detach %d",
			supervisor->workload->name, supervisor->workload->pid,
			sigabbrev_np(news.request), program_invocation_short_name, getpid());
	}
}

static void follow_command(struct supervisor *supervisor)
{
	struct relay_news news = relay_news(supervisor->relay);
	if (news.has_ended) {
		workload_reap(supervisor->workload, true);
		job_control_take_terminal_back(&supervisor->control);
	} else {
		descriptors_follow(&supervisor->descriptors, supervisor->workload->pid);
		give_notice(supervisor, news);
	}
	supervisor->is_detached = news.is_asked_to_detach;
	supervisor->is_over = news.has_ended || news.is_asked_to_detach;
}

// A script stops operf with a signal in any case; a person should not have to.
static void follow_target(struct supervisor *supervisor, pid_t process)
{
	if (process && !supervisor->has_target_ended && getpgid(process) < 0) {
		supervisor->has_target_ended = true;
		cli_say("process %d has ended", process);
	}
	struct signalfd_siginfo info;
	supervisor->is_over =
		read(supervisor->signals, &info, sizeof(info)) > 0 ||
		(supervisor->has_target_ended && tcgetpgrp(STDIN_FILENO) == getpgrp());
}

static void wait_for_news(struct supervisor *supervisor, const struct supervised *job)
{
	struct pollfd waits[] = {
		{.fd = supervisor->relay ? relay_fd(supervisor->relay) : supervisor->signals,
		 .events = POLLIN},
		{.fd = job->fd, .events = POLLIN}};
	int timeout_ms = job->timeout_ms ? job->timeout_ms(job->context) : TICK_MS;
	poll(waits, ARRAY_SIZE(waits), MIN(timeout_ms, TICK_MS));
	if (supervisor->relay)
		follow_command(supervisor);
	else
		follow_target(supervisor, job->process);
}

static void show_progress(struct supervisor *supervisor, const struct supervised *job,
			  uint64_t running_ns)
{
	supervisor->is_interactive = supervisor->is_interactive || is_at_prompt(supervisor);
	if (running_ns <= QUIET_NS || !job->progress || supervisor->has_given_notice ||
	    supervisor->is_interactive)
		return;
	autofree char *progress = job->progress(job->context);
	status_line_show(&supervisor->status, "[%s: %" PRIu64 " s, %s]",
			 program_invocation_short_name, running_ns / NS_PER_S, progress);
}

struct error *supervisor_run(struct supervisor *supervisor, const struct supervised *job)
{
	struct error *error = NULL;
	for (uint64_t started_ns = monotonic_ns();
	     !error && !supervisor->is_over && !(job->is_done && *job->is_done);) {
		wait_for_news(supervisor, job);
		error = job->step(job->context);
		show_progress(supervisor, job, monotonic_ns() - started_ns);
	}
	if (!supervisor->is_interactive)
		status_line_clear(&supervisor->status);
	return error;
}

bool supervisor_report(const struct supervisor *supervisor, struct error *error)
{
	if (!cli_report(error))
		return false;
	if (supervisor && workload_is_running(supervisor->workload) && !supervisor->is_over)
		cli_say("%s (process %d) runs on, and is no longer recorded",
			supervisor->workload->name, supervisor->workload->pid);
	return true;
}

// Whether our exit would hang up the command's terminal, or end its container or its service.
static bool would_take_command_along(const struct supervisor *supervisor)
{
	const char *main_pid = getenv("SYSTEMD_EXEC_PID");
	return getpid() == 1 || (getsid(0) == getpid() && supervisor->control.terminal >= 0) ||
	       (main_pid && strtol(main_pid, NULL, 10) == getpid());
}

static void outwait_command(struct supervisor *supervisor)
{
	bool must_stay = would_take_command_along(supervisor);
	while (workload_is_running(supervisor->workload) && !supervisor->is_detached)
		wait_for_news(supervisor, &(struct supervised){.fd = -1});
	if (!workload_is_running(supervisor->workload) || !must_stay)
		return;
	cli_say("staying until %s ends, since it would be ended along with this process",
		supervisor->workload->name);
	supervisor->has_given_notice = true;
	relay_confirm_detached(supervisor->relay);
	while (workload_is_running(supervisor->workload))
		wait_for_news(supervisor, &(struct supervised){.fd = -1});
}

// A shell ends a loop or a script only if the command died of the key, whatever its status is.
static void die_of_keyboard_signal(int status)
{
	int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	if (number != SIGINT && number != SIGQUIT)
		return;
	prctl(PR_SET_DUMPABLE, 0);
	raise_by_default(number);
}

int supervisor_finish(struct supervisor *supervisor, int failure)
{
	if (!supervisor)
		return failure;
	struct workload *workload = supervisor->workload;
	if (supervisor->relay) {
		outwait_command(supervisor);
		relay_destroy(supervisor->relay);
		descriptors_deinit(&supervisor->descriptors);
	}
	workload_deinit(workload);
	job_control_deinit(&supervisor->control);
	close_indirect(&supervisor->signals);
	free(supervisor);
	if (failure && !workload->was_forestalled)
		return failure;
	die_of_keyboard_signal(workload->status);
	return workload_exit_code(workload);
}

void supervise_detach(const char *pid)
{
	exit(cli_report(relay_ask_to_detach((pid_t)cli_number("--detach", pid, 1, INT32_MAX))));
}

// In a parallel job, the first rank speaks for all.
void supervise_tell_start(void)
{
	if (!job_of_process().rank)
		cli_say("Profiler started");
}

void supervise_tell_outcome(const struct workload *workload, const char *directory)
{
	int status = workload->status;
	if (workload_is_running(workload))
		cli_say("detached from %s, which runs on as process %d", workload->name,
			workload->pid);
	else if (WIFSIGNALED(status))
		fprintf(stderr, "profiled app was ended by signal %d (%s)\n", WTERMSIG(status),
			strsignal(WTERMSIG(status)));
	else if (status)
		fprintf(stderr, "profiled app exited with the following status: %d\n",
			WEXITSTATUS(status));
	struct job job = job_of_process();
	if (!job.ranks)
		terminal_digest(directory);
	if (!job.rank)
		fputs("\nProfiling done.\n", stderr);
}
