// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/command/witness.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/command/installed.h"
#include "libop/base/file.h"

// Returns 0 or an errno. All signals are blocked from its start, so that it misses none.
static int spawn(pid_t *pid, const char *path, char *const *arguments, int socket,
		 bool in_our_group)
{
	sigset_t all;
	sigfillset(&all);
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK |
						      (in_our_group ? 0 : POSIX_SPAWN_SETPGROUP));
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDIN_FILENO + 1);
	int failure = posix_spawn(pid, path, &actions, &attributes, arguments, (char *[]){NULL});
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return failure;
}

struct error *witness_start(struct witness *witness, char *const *command, bool in_our_group)
{
	autofree char *path = installed_file(WITNESS_NAME);
	if (!path)
		return error_new(PKGLIBDIR "/" WITNESS_NAME
					   " is missing; run 'make install' again");
	autovec VEC(const char *) arguments = {0};
	vec_push(&arguments, WITNESS_NAME);
	do
		vec_push(&arguments, *command);
	while (*command++);
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_os(errno, "start %s", path);
	autoclose int ours = ends[0], theirs = ends[1];
	pid_t pid;
	int failure = spawn(&pid, path, (char *const *)arguments.at, theirs, in_our_group);
	if (failure)
		return error_append(error_os(failure, "start %s", path), "%s",
				    failure == EAGAIN ? "; check 'ulimit -u'" : "");
	*witness = (struct witness){pid, take_fd(&ours)};
	return NULL;
}

// SIGSTOP to our group stops it, and the SIGCONT may be for us alone.
static void resume_if_stopped(const struct witness *witness)
{
	siginfo_t info = {0};
	if (waitid(P_PID, witness->pid, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid)
		kill(witness->pid, SIGCONT);
}

void witness_stop(struct witness *witness)
{
	if (!witness->pid)
		return;
	close(witness->socket);
	// It may have a SIGSTOP pending, which it has not yet run to take.
	kill(witness->pid, SIGCONT);
	TEMP_FAILURE_RETRY(waitpid(witness->pid, NULL, 0));
	witness->pid = 0;
}

void witness_request(const struct witness *witness, pid_t request)
{
	if (!witness->pid)
		return;
	resume_if_stopped(witness);
	send(witness->socket, &request, sizeof(request), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool witness_read(struct witness *witness, int timeout_ms, struct signalfd_siginfo *ret)
{
	struct pollfd wait = {.fd = witness->socket, .events = POLLIN};
	if (!witness->pid || TEMP_FAILURE_RETRY(poll(&wait, 1, timeout_ms)) <= 0)
		return false;
	if (recv(witness->socket, ret, sizeof(*ret), 0) == sizeof(*ret))
		return true;
	witness_stop(witness);
	return false;
}

char process_state(pid_t pid)
{
	autostrings string_vec threads = {0};
	file_list(&threads, "/proc/%d/task", pid);
	vec_each (thread, &threads) {
		autofree char *path = format_text("/proc/%d/task/%s/status", pid, *thread),
			      *state = file_read_field(path, "State");
		if (state && !strchr("ZX", *state))
			return *state;
	}
	return 0;
}
