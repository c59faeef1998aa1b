// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/confine.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "libop/base/broker.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/privilege/credentials.h"
#include "libop/privilege/filter.h"
#include "libop/privilege/serve.h"
#include "libop/privilege/trap.h"

// There is one for the whole process, from confine_prepare until its exit.
static struct {
	pid_t pid, client;
	int socket;
} broker;

uid_t confine_invoker(void)
{
	const char *user = getenv("SUDO_UID");
	uint64_t uid;
	return geteuid() == 0 && user && text_to_u64(user, &uid) ? uid : 0;
}

// Otherwise it would be left to init, which in a container may never wait for it.
static void end_broker(void)
{
	if (getpid() != broker.client)
		return;
	shutdown(broker.socket, SHUT_WR);
	waitpid(broker.pid, NULL, 0);
}

static void close_inherited(void)
{
	autostrings string_vec names = {0};
	autoclose int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	file_list(&names, "/proc/self/fd");
	vec_each (name, &names) {
		int fd = (int)strtol(*name, NULL, 10);
		if (fcntl(fd, F_GETFD) == 0)
			dup2(nothing, fd);
	}
}

static _Noreturn void become_broker(const struct confinement *confinement, int socket)
{
	// Whatever is sent to the command's process group or cgroup, it ends only after its client.
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setpgid(0, 0);
	if (confinement->runs_command)
		close_inherited();
	serve(confinement, socket, broker.client);
	_exit(0);
}

struct error *confine_prepare(const struct confinement *confinement, pid_t *ret)
{
	*ret = getpid();
	if (!credentials_are_privileged())
		return NULL;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_os(errno, "start the process that keeps root's rights");
	autoclose int ours = ends[0], theirs = ends[1];
	broker.client = getpid();
	pid_t pid = fork();
	if (pid < 0)
		return error_os(errno, "start the process that keeps root's rights");
	if (pid == 0) {
		close(ours);
		become_broker(confinement, theirs);
	}
	*ret = broker.pid = pid;
	broker.socket = take_fd(&ours);
	atexit(end_broker);
	return NULL;
}

struct error *confine_enter(void)
{
	if (!broker.pid)
		return NULL;
	// Root may lock any amount, as the ring of a CPU that comes on line later needs.
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
	broker_connect(broker.socket);
	trap_install();
	TRY(credentials_give_up());
	return filter_install();
}

struct error *confine(const char *place, uid_t invoker)
{
	struct confinement confinement = {.invoker = invoker};
	if (place)
		strings_add(&confinement.places, "%s", place);
	struct error *error = confine_prepare(&confinement, &(pid_t){0});
	strings_free(&confinement.places);
	return error ? error : confine_enter();
}
