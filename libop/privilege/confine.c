// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/confine.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "libop/base/broker.h"
#include "libop/base/file.h"
#include "libop/image/kernel_cache.h"
#include "libop/privilege/credentials.h"
#include "libop/privilege/filter.h"
#include "libop/privilege/places.h"
#include "libop/privilege/serve.h"
#include "libop/privilege/trap.h"
#include "libop/profile/upkeep.h"

// There is one for the whole process, from confine_prepare until its exit.
static struct {
	pid_t pid, client;
	int socket;
} broker;

void confinement_deinit(struct confinement *confinement)
{
	strings_free(&confinement->places);
	vec_free(&confinement->kept);
}

void confinement_add_session(struct confinement *confinement, const char *directory)
{
	strings_add(&confinement->places, "%s/samples", directory);
	// The working directory may be renamed, or be removed and made again.
	autofree char *here = *directory == '/' ? NULL : getcwd(NULL, 0);
	if (here)
		strings_add(&confinement->places, "%s/%s/samples", here, directory);
	strings_add(&confinement->places, "%s", session_rescue_directory());
	char *cache = kernel_cache_directory();
	if (cache)
		vec_push(&confinement->places, cache);
}

uid_t confine_invoker(void)
{
	uid_t user = ownership_of_invoker().uid;
	return user == (uid_t)-1 ? USER_SELF : user;
}

// Otherwise it would be left to init, which in a container may never wait for it.
static void end_broker(void)
{
	if (getpid() != broker.client)
		return;
	shutdown(broker.socket, SHUT_WR);
	waitpid(broker.pid, NULL, 0);
}

static bool is_kept(const struct confinement *confinement, int fd)
{
	vec_each (kept, &confinement->kept)
		if ((int)*kept == fd)
			return true;
	struct stat status;
	return fstat(fd, &status) < 0 || S_ISDIR(status.st_mode);
}

static void let_go_of_descriptors(const struct confinement *confinement, int socket)
{
	autostrings string_vec names = {0};
	autoclose int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	file_list(&names, "/proc/self/fd");
	vec_each (name, &names) {
		int fd = (int)strtol(*name, NULL, 10);
		if (fd != socket && !is_kept(confinement, fd))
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
	if (confinement->lets_go)
		let_go_of_descriptors(confinement, socket);
	serve(confinement, socket, broker.client);
	_exit(0);
}

struct error *confine_prepare(const struct confinement *confinement, pid_t *holder)
{
	if (holder)
		*holder = getpid();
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
	if (holder)
		*holder = pid;
	broker.pid = pid;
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

struct error *confine(const struct confinement *confinement)
{
	TRY(confine_prepare(confinement, NULL));
	return confine_enter();
}

FILE *confine_create_file(const char *path)
{
	if (!credentials_are_privileged())
		return fopen(path, "we");
	cleanup(confinement_deinit) struct confinement confinement = {.invoker = confine_invoker()};
	strings_add(&confinement.places, "%s", path);
	int fd =
		places_open(&confinement, -1, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	credentials_act_for(USER_SELF);
	return fd < 0 ? NULL : fdopen(fd, "w");
}
