// SPDX-License-Identifier: GPL-2.0-or-later
/* oplens-witness: see witness.h. Its socket is standard input, and all its signals are blocked. */
#include <poll.h>
#include <signal.h>

#include "daemon/command/witness.h"

enum { WATCH_MS = 50 };

static void report_signals(int signals, pid_t parent)
{
	for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);)
		if (info.ssi_pid != (uint32_t)parent &&
		    write(STDIN_FILENO, &info, sizeof(info)) < 0)
			return;
}

// Only a parent hears that a process is continued. Ours may be late to stop, so SIGCONT is
// repeated.
static void wake_parent_with(pid_t watched, pid_t parent)
{
	while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, WATCH_MS) == 0) {
		char state = process_state(watched);
		if (state != 'T' && state != 't')
			kill(parent, SIGCONT);
	}
}

int main(void)
{
	sigset_t all;
	sigfillset(&all);
	pid_t parent = getppid();
	int signals = signalfd(-1, &all, SFD_NONBLOCK);
	for (;;) {
		struct pollfd waits[] = {{.fd = STDIN_FILENO, .events = POLLIN},
					 {.fd = signals, .events = POLLIN}};
		poll(waits, 2, -1);
		pid_t request = WITNESS_SYNC;
		if (waits[0].revents &&
		    read(STDIN_FILENO, &request, sizeof(request)) != sizeof(request))
			_exit(0);
		if (request != WITNESS_SYNC) {
			wake_parent_with(request, parent);
			continue;
		}
		report_signals(signals, parent);
		struct signalfd_siginfo end = {0};
		if (waits[0].revents && write(STDIN_FILENO, &end, sizeof(end)) < 0)
			_exit(0);
	}
}
