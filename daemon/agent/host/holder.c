// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/agent/host/holder.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "daemon/command/installed.h"
#include "daemon/command/workload.h"

enum { START_MS = 10000 };

// A witness that is asked nothing just waits for the end of its socket.
static _Noreturn void run_holder(const struct feed *feed, const struct passwd *user,
				 const char *witness, int socket)
{
	setsid();
	close_range(STDOUT_FILENO, ~0U, CLOSE_RANGE_CLOEXEC);
	dup2(socket, STDIN_FILENO);
	fcntl(feed->fd, F_SETFD, 0);
	fcntl(feed->agent_folder, F_SETFD, 0);
	if (workload_become(user) && access(feed->agent, R_OK) == 0)
		execve(witness, (char *[]){"oplens-holder", NULL}, (char *[]){NULL});
	_exit(1);
}

struct error *holder_start(struct feed *feed, const struct passwd *user)
{
	autofree char *witness = installed_file(WITNESS_NAME);
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_os(errno, "start a process of %s", user->pw_name);
	feed->holder_socket = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		run_holder(feed, user, witness ?: "", ends[1]);
	struct error *error =
		pid < 0 ? error_os(errno, "start a process of %s", user->pw_name) : NULL;
	close(ends[1]);
	TRY(error);

	pid_t request = WITNESS_SYNC;
	struct signalfd_siginfo answer;
	send(ends[0], &request, sizeof(request), MSG_NOSIGNAL);
	if (poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, START_MS) <= 0 ||
	    read(ends[0], &answer, sizeof(answer)) <= 0)
		return error_new("%s cannot load %s; install oplens where all users may read it",
				 user->pw_name, feed->agent);
	feed_set_holder(feed, pid);
	return NULL;
}
