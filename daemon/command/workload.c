// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/command/workload.h"

#include <errno.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "libop/base/file.h"

bool workload_become(const struct passwd *user)
{
	return initgroups(user->pw_name, user->pw_gid) == 0 && setgid(user->pw_gid) == 0 &&
	       setuid(user->pw_uid) == 0 && setenv("HOME", user->pw_dir, 1) == 0 &&
	       setenv("USER", user->pw_name, 1) == 0 && setenv("LOGNAME", user->pw_name, 1) == 0;
}

static _Noreturn void run_child(int control, char *const *arguments, const struct passwd *user)
{
	char go;
	if (TEMP_FAILURE_RETRY(read(control, &go, 1)) != 1)
		_exit(1);
	if (!user || workload_become(user))
		execvp(arguments[0], arguments);
	int cause = errno;
	send(control, &cause, sizeof(cause), MSG_NOSIGNAL);
	_exit(127);
}

static struct error *start_witnesses(struct workload *workload, char *const *arguments)
{
	TRY(witness_start(&workload->witnesses[INSIDE], arguments, true));
	return getpgrp() == getpid()
		       ? witness_start(&workload->witnesses[OUTSIDE], arguments, false)
		       : NULL;
}

struct error *workload_fork(struct workload *workload, char *const *arguments,
			    const string_vec *environment, const struct passwd *user)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_os(errno, "start %s", arguments[0]);
	autoclose int ours = ends[0], theirs = ends[1];
	pid_t pid = fork();
	if (pid < 0) {
		const char *remedy = errno == EAGAIN ? "; check 'ulimit -u'" : "";
		return error_append(error_os(errno, "start %s", arguments[0]), "%s", remedy);
	}
	if (pid == 0) {
		close(ours);
		for (size_t i = 0; environment && i < environment->count; i++)
			putenv(environment->at[i]);
		run_child(theirs, arguments, user);
	}
	// If our own parent ignored it, the command's status would be thrown away.
	signal(SIGCHLD, SIG_DFL);
	workload->pid = pid;
	workload->control = take_fd(&ours);
	workload->program = arguments[0];
	struct error *error = workload->is_witnessed ? start_witnesses(workload, arguments) : NULL;
	if (error)
		workload_deinit(workload);
	return error;
}

void workload_deinit(struct workload *workload)
{
	for (int side = 0; side < WITNESSES; side++)
		witness_stop(&workload->witnesses[side]);
	if (!workload->pid || workload->has_started)
		return;
	if (workload->control >= 0)
		close(take_fd(&workload->control));
	workload_reap(workload, true);
	// Left to itself it exits, so this was a signal to the group while we set up.
	workload->was_forestalled |= WIFSIGNALED(workload->status);
}

struct error *workload_release(struct workload *workload)
{
	autoclose int control = take_fd(&workload->control);
	int cause = 0;
	// Its end is closed by the exec. If it dies before it has read, one of these calls fails.
	workload->was_forestalled = send(control, "", 1, MSG_NOSIGNAL) < 0 ||
				    TEMP_FAILURE_RETRY(read(control, &cause, sizeof(cause))) < 0;
	if (workload->was_forestalled)
		return error_new("a signal ended %s before it could start", workload->name);
	workload->has_started = !cause;
	return cause ? workload_failure(workload->program, cause) : NULL;
}

bool workload_is_running(const struct workload *workload)
{
	return workload->pid && workload->has_started;
}

char *workload_find(const char *program)
{
	if (strchr(program, '/'))
		return access(program, X_OK) == 0 ? xstrdup(program) : NULL;
	autofree char *places = xstrdup(getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin");
	for (char *rest = places, *place; (place = strsep(&rest, ":"));) {
		autofree char *path = concat(*place ? place : ".", "/", program, NULL);
		struct stat status;
		if (access(path, X_OK) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode))
			return take(path);
	}
	errno = ENOENT;
	return NULL;
}

struct error *workload_failure(const char *program, int cause)
{
	struct error *error = error_os(cause, "run %s", program);
	if (cause == ENOENT && !strchr(program, '/') && access(program, X_OK) == 0)
		error_append(error, "; for the one in this directory, write ./%s", program);
	return error;
}

bool workload_reap(struct workload *workload, bool wait)
{
	if (workload->pid &&
	    TEMP_FAILURE_RETRY(waitpid(workload->pid, &workload->status, wait ? 0 : WNOHANG)) != 0)
		workload->pid = 0;
	return !workload->pid;
}

int workload_exit_code(const struct workload *workload)
{
	return WIFSIGNALED(workload->status) ? 128 + WTERMSIG(workload->status)
					     : WEXITSTATUS(workload->status);
}
