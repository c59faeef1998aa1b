// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/supervise.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "libop/base/clock.h"
#include "libop/profile/job.h"
#include "utils/cli.h"
#include "utils/terminal.h"

#define GRACE_NS (3 * NS_PER_S) // for a command to end by itself once it is asked to
#define QUIET_NS (2 * NS_PER_S) // shorter runs get no status line

int supervise_take_signals(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGQUIT);
	sigaddset(&set, SIGCHLD);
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

struct run {
	const struct supervised *job;
	struct workload *workload;
	bool has_command;
	uint64_t stop_ns; // when the user asked to stop, or 0
	bool target_ended;
};

static void read_signals(struct run *run, int signals)
{
	for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);) {
		if (info.ssi_signo == SIGCHLD)
			continue;
		// What the terminal sends has reached the command too.
		if (run->workload->pid && info.ssi_code != SI_KERNEL)
			kill(run->workload->pid, (int)info.ssi_signo);
		if (!run->stop_ns)
			run->stop_ns = monotonic_ns();
	}
}

static bool is_over(struct run *run)
{
	pid_t process = run->job->process;
	if (run->has_command) {
		bool overdue = run->stop_ns && monotonic_ns() - run->stop_ns > GRACE_NS;
		if (overdue && run->workload->pid)
			kill(run->workload->pid, SIGKILL);
		return workload_reap(run->workload, overdue);
	}
	// A script stops operf with a signal in any case; a person should not have to.
	if (process && !run->target_ended && getpgid(process) < 0) {
		run->target_ended = true;
		cli_say("process %d has ended", process);
	}
	return run->stop_ns || (run->target_ended && tcgetpgrp(STDIN_FILENO) == getpgrp());
}

struct error *supervise(const struct supervised *job, struct workload *workload, int signals)
{
	struct run run = {.job = job, .workload = workload, .has_command = workload->pid};
	cleanup(status_line_clear) struct status_line status = {0};
	for (uint64_t started_ns = monotonic_ns(); !is_over(&run);) {
		struct pollfd waits[] = {{.fd = signals, .events = POLLIN},
					 {.fd = job->fd, .events = POLLIN}};
		poll(waits, ARRAY_SIZE(waits),
		     job->timeout_ms ? job->timeout_ms(job->context) : 250);
		if (waits[0].revents)
			read_signals(&run, signals);
		TRY(job->step(job->context));
		uint64_t running_ns = monotonic_ns() - started_ns;
		if (running_ns <= QUIET_NS || !job->progress)
			continue;
		autofree char *progress = job->progress(job->context);
		status_line_show(&status, "[%s: %" PRIu64 " s, %s]", program_invocation_short_name,
				 running_ns / NS_PER_S, progress);
	}
	return NULL;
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
	if (WIFSIGNALED(status))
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
