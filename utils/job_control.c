// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/job_control.h"

#include <signal.h>
#include <sys/stat.h>

#include "libop/base/file.h"

void job_control_init(struct job_control *control, struct workload *workload)
{
	struct stat output = {0};
	fstat(STDOUT_FILENO, &output);
	*control = (struct job_control){
		.workload = workload,
		.terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC),
		.leads = getpgrp() == getpid(),
		.is_piped = S_ISFIFO(output.st_mode) || S_ISSOCK(output.st_mode)};
}

void job_control_deinit(struct job_control *control)
{
	close_indirect(&control->terminal);
}

void job_control_take_terminal_back(struct job_control *control)
{
	if (control->successor && tcgetpgrp(control->terminal) == control->successor)
		tcsetpgrp(control->terminal, getpgrp());
}

bool job_control_is_in_front(const struct job_control *control)
{
	pid_t front = tcgetpgrp(control->terminal);
	return front == getpgrp() || (front > 0 && front == getpgid(control->workload->pid));
}

bool job_control_stands_apart(const struct job_control *control)
{
	return control->leads && getpgid(control->workload->pid) == control->workload->pid;
}

static bool hand_over_terminal(struct job_control *control)
{
	pid_t group = control->workload->pid;
	if (tcgetpgrp(control->terminal) != getpgrp() || !job_control_stands_apart(control) ||
	    tcsetpgrp(control->terminal, group) < 0)
		return false;
	control->successor = group;
	return true;
}

void job_control_follow(struct job_control *control)
{
	bool is_first = !control->successor;
	// Any of the group that used the terminal in the meantime has been stopped for it.
	if (!control->is_piped && hand_over_terminal(control) && is_first)
		kill(-control->successor, SIGCONT);
}

/*
 * SIGSTOP stops one process. Its children go on, and need us to read their records; so we stop
 * only if a shell has to get the terminal back.
 */
static bool has_work_left(const struct job_control *control)
{
	pid_t pid = control->workload->pid;
	autofree char *children = file_read_text("/proc/%d/task/%d/children", pid, pid);
	return children && *children && !job_control_is_in_front(control);
}

static bool is_being_continued(void)
{
	sigset_t set;
	sigpending(&set);
	return sigismember(&set, SIGCONT);
}

void raise_by_default(int number)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, number);
	signal(number, SIG_DFL);
	raise(number);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
}

void job_control_stop(struct job_control *control, int number)
{
	struct workload *workload = control->workload;
	if ((number == SIGTTIN || number == SIGTTOU) && hand_over_terminal(control)) {
		kill(-workload->pid, SIGCONT);
		return;
	}
	if (number == SIGSTOP && has_work_left(control))
		return;
	// A witness wakes us when the command runs again; if we can, one outside our group.
	const struct witness *waker = &workload->witnesses[control->leads ? OUTSIDE : INSIDE];
	witness_request(waker, workload->pid);
	// A stop signal would discard a SIGCONT that has yet to be passed on.
	if (!is_being_continued())
		raise_by_default(number);
	// In an orphaned group the kernel ignores the terminal's stop signals.
	if (!is_being_continued() && job_control_stands_apart(control))
		kill(-workload->pid, SIGCONT);
}
