// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/supervise.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "libop/base/clock.h"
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
	struct collector *collector;
	struct workload *workload;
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
	struct target target = run->collector->counters.target;
	if (target.kind == TARGET_COMMAND) {
		bool overdue = run->stop_ns && monotonic_ns() - run->stop_ns > GRACE_NS;
		if (overdue && run->workload->pid)
			kill(run->workload->pid, SIGKILL);
		return workload_reap(run->workload, overdue);
	}
	// A script stops operf with a signal in any case; a person should not have to.
	if (target.kind == TARGET_PROCESS && !run->target_ended && getpgid(target.pid) < 0) {
		run->target_ended = true;
		cli_say("process %d has ended", target.pid);
	}
	return run->stop_ns || (run->target_ended && tcgetpgrp(STDIN_FILENO) == getpgrp());
}

struct error *supervise(struct collector *collector, struct workload *workload, int signals)
{
	struct run run = {.collector = collector, .workload = workload};
	cleanup(status_line_clear) struct status_line status = {0};
	while (!is_over(&run)) {
		struct pollfd waits[] = {{.fd = signals, .events = POLLIN},
					 {.fd = collector_fd(collector), .events = POLLIN}};
		poll(waits, ARRAY_SIZE(waits), collector_timeout_ms(collector));
		if (waits[0].revents)
			read_signals(&run, signals);
		TRY(collector_step(collector));
		uint64_t running_ns = monotonic_ns() - collector->started_ns;
		const uint64_t *counts = collector->recorder->counts;
		if (running_ns > QUIET_NS)
			status_line_show(
				&status,
				"[operf: %" PRIu64 " s, %" PRIu64 " samples, %" PRIu64 " lost]",
				running_ns / NS_PER_S, counts[COUNT_SAMPLES], counts[COUNT_LOST]);
	}
	return NULL;
}
