// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/serve.h"

#include <ctype.h>
#include <errno.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "libop/base/broker.h"
#include "libop/base/map.h"
#include "libop/base/message.h"
#include "libop/event/access.h"
#include "libop/image/debug_file.h"
#include "libop/image/proc_maps.h"
#include "libop/privilege/credentials.h"
#include "libop/privilege/places.h"

enum { PERMISSIONS = 0777 }; // and so never setuid

// One request. Its functions return as a system call's wrapper does.
struct job {
	const struct confinement *confinement;
	pid_t client;
	struct broker_request request; // with our own numbers for its descriptors
	struct broker_reply reply;
	int reply_socket;
	// The last process for which shares_memory held, so that its other threads need no check.
	pid_t sharing_process;
};

static int refuse(int cause)
{
	errno = cause;
	return -1;
}

// The request's first path as one that we can use from our own directory.
static char *own_path(const struct job *job, int directory)
{
	const char *path = job->request.data;
	return directory < 0 || *path == '/'
		       ? xstrdup(path)
		       : format_text("/proc/self/fd/%d%s%s", directory, *path ? "/" : "", path);
}

static bool find_destination(const struct job *job, unsigned use, struct destination *ret)
{
	return destination_find(job->confinement, job->request.fds[0], job->request.data, use, ret);
}

static int do_open(struct job *job)
{
	int flags = (int)job->request.numbers[0] | O_CLOEXEC | O_NOCTTY;
	// The client's tmpfile: a file without a name is in no place, and changes none.
	if ((flags & O_TMPFILE) == O_TMPFILE) {
		autofclose FILE *file = tmpfile();
		return file ? fcntl(fileno(file), F_DUPFD_CLOEXEC, 0) : -1;
	}
	if ((flags & (O_ACCMODE | O_CREAT | O_TRUNC)) && !equal(job->request.data, "/dev/null"))
		return places_open(job->confinement, job->request.fds[0], job->request.data, flags,
				   job->request.numbers[1] & PERMISSIONS);
	autofree char *path = own_path(job, job->request.fds[0]);
	// The kernel checks the rights to a task's `io` at each read, so the client gets a copy.
	autofree char *counts = starts_with(path, "/proc/") && ends_with(path, "/io")
					? file_read_text("%s", path)
					: NULL;
	return counts ? file_from_memory(counts, strlen(counts)) : open(path, flags);
}

static int do_open_regular(struct job *job)
{
	uid_t user = job->request.numbers[0];
	int root = job->request.fds[1];
	autofree char *path = own_path(job, job->request.fds[0]);
	if (user == USER_SELF || user == USER_UNKNOWN)
		return file_open_resolving(root, path, user == USER_SELF ? 0 : RESOLVE_NO_SYMLINKS);
	// Our own directory, and those that /proc/self leads to, may be out of the user's reach.
	autofree char *here = root < 0 && *path != '/' ? getcwd(NULL, 0) : NULL,
		      *whole = concat(here ? here : "", "/", path, NULL);
	if (credentials_act_for(user))
		return file_open_resolving(root, whole, RESOLVE_NO_MAGICLINKS);
	// Root without CAP_SETUID or CAP_SETGID cannot take the user's rights, but can see what is
	// theirs.
	autoclose int fd = file_open_resolving(root, whole, RESOLVE_NO_MAGICLINKS);
	struct stat status;
	return fd < 0						  ? -1
	       : fstat(fd, &status) == 0 && status.st_uid == user ? take_fd(&fd)
								  : refuse(EACCES);
}

static int do_stat(struct job *job)
{
	autofree char *path = own_path(job, job->request.fds[0]);
	struct stat status;
	if (fstatat(AT_FDCWD, path, &status, (int)job->request.numbers[0]) < 0)
		return -1;
	memcpy(job->reply.data, &status, job->reply.size = sizeof(status));
	return 0;
}

static int do_access(struct job *job)
{
	int flags = (int)job->request.numbers[0], mode = (int)job->request.numbers[1];
	autofree char *path = own_path(job, job->request.fds[0]);
	if (!(mode & W_OK))
		return faccessat(AT_FDCWD, path, mode, flags);
	cleanup(destination_deinit) struct destination to;
	return find_destination(job, PATH_FOLLOW, &to)
		       ? faccessat(to.fd, to.name, mode, AT_EACCESS | AT_EMPTY_PATH)
		       : -1;
}

static int do_readlink(struct job *job)
{
	autofree char *path = own_path(job, job->request.fds[0]);
	ssize_t size =
		equal(path, "/proc/self")
			? snprintf(job->reply.data, sizeof(job->reply.data), "%d", job->client)
			: readlink(path, job->reply.data, sizeof(job->reply.data));
	job->reply.size = MAX(size, 0);
	return size < 0 ? -1 : 0;
}

static int do_mkdir(struct job *job)
{
	autofree char *path = own_path(job, job->request.fds[0]);
	if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return refuse(EEXIST);
	cleanup(destination_deinit) struct destination to;
	return find_destination(job, PATH_ANCESTOR, &to)
		       ? mkdirat(to.fd, to.name, job->request.numbers[1] & PERMISSIONS)
		       : -1;
}

static int do_unlink(struct job *job)
{
	cleanup(destination_deinit) struct destination to;
	return find_destination(job, 0, &to)
		       ? unlinkat(to.fd, to.name, (int)job->request.numbers[0])
		       : -1;
}

static int do_rename(struct job *job)
{
	const struct broker_request *request = &job->request;
	const char *new_path = request->data + strlen(request->data) + 1;
	cleanup(destination_deinit) struct destination from, to = {.fd = -1};
	if (!find_destination(job, 0, &from) ||
	    !destination_find(job->confinement, request->fds[1], new_path, 0, &to) ||
	    !credentials_act_for(from.user ?: to.user))
		return -1;
	return renameat2(from.fd, from.name, to.fd, to.name,
			 request->numbers[0] & (RENAME_NOREPLACE | RENAME_EXCHANGE));
}

// Whether the request's descriptor is of a file in a place, and one that we may have made.
static bool may_alter(const struct job *job)
{
	int fd = job->request.fds[0];
	cleanup(destination_deinit) struct destination to = {.fd = -1};
	struct stat status;
	if (fstat(fd, &status) < 0 ||
	    !destination_find(job->confinement, fd, "", S_ISDIR(status.st_mode) ? PATH_ANCESTOR : 0,
			      &to))
		return false;
	errno = EPERM;
	return status.st_uid == geteuid() || status.st_uid == job->confinement->invoker;
}

// What the broker has just made, and nothing else, may be given to the user who ran sudo.
static bool is_just_made(int fd)
{
	struct stat status;
	autostrings string_vec names = {0};
	if (fstat(fd, &status) < 0)
		return false;
	if (!S_ISDIR(status.st_mode))
		return (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
	return file_list(&names, "/proc/self/fd/%d", fd) && !names.count;
}

static int do_chown(struct job *job)
{
	const struct broker_request *request = &job->request;
	uid_t user = request->numbers[0];
	if (user != job->confinement->invoker || !is_just_made(request->fds[0]))
		return refuse(EPERM);
	return may_alter(job) && credentials_act_for(USER_SELF)
		       ? fchown(request->fds[0], user, request->numbers[1])
		       : -1;
}

static int do_chmod(struct job *job)
{
	if (!is_just_made(job->request.fds[0]))
		return refuse(EPERM);
	return may_alter(job) ? fchmod(job->request.fds[0], job->request.numbers[1] & PERMISSIONS)
			      : -1;
}

static int do_set_times(struct job *job)
{
	struct timespec times[2];
	memcpy(times, job->request.data, sizeof(times));
	return may_alter(job) ? futimens(job->request.fds[0], job->request.size ? times : NULL)
			      : -1;
}

static int do_perf_open(struct job *job)
{
	struct perf_event_attr attr;
	memcpy(&attr, job->request.data, sizeof(attr));
	attr.size = sizeof(attr);
	return perf_open(&attr, (pid_t)job->request.numbers[0], (int)job->request.numbers[1],
			 job->request.fds[0]);
}

static long status_number(pid_t task, const char *key)
{
	autofree char *path = format_text("/proc/%d/status", task);
	autofree char *value = file_read_field(path, key);
	return value ? strtol(value, NULL, 10) : 0;
}

// The client may signal itself, its children, a process group of either, and a parent but init.
static int do_signal(struct job *job)
{
	pid_t pid = (pid_t)job->request.numbers[0];
	int number = (int)job->request.numbers[1];
	if (pid > 0 && kill(pid, 0) < 0)
		return -1;
	bool is_its_own = abs(pid) == job->client || -pid == getpgid(job->client) ||
			  status_number(abs(pid), "PPid") == job->client ||
			  (pid > 1 && pid == status_number(job->client, "PPid"));
	if (pid == 0 || pid == -1 || (number && !is_its_own))
		return refuse(EPERM);
	return job->request.size ? (int)syscall(SYS_rt_sigqueueinfo, pid, number, job->request.data)
				 : kill(pid, number);
}

// Whether a thread has one of the kept files mapped, as the agent has its shared memory.
static bool shares_memory(const struct job *job, pid_t thread)
{
	cleanup(proc_maps_free) proc_maps maps = {0};
	proc_maps_read(thread, &maps);
	vec_each (fd, &job->confinement->kept) {
		struct stat status;
		if (fstat((int)*fd, &status) < 0)
			continue;
		vec_each (map, &maps)
			if (map->inode == status.st_ino &&
			    map->device == map_key(major(status.st_dev), minor(status.st_dev)))
				return true;
	}
	return false;
}

static int do_set_owner(struct job *job)
{
	struct f_owner_ex owner;
	memcpy(&owner, job->request.data, sizeof(owner));
	if (owner.type != F_OWNER_TID || owner.pid <= 0)
		return refuse(EPERM);
	if (tgkill(job->client, owner.pid, 0) < 0 &&
	    tgkill(job->sharing_process, owner.pid, 0) < 0) {
		if (!shares_memory(job, owner.pid))
			return refuse(ESRCH);
		job->sharing_process = (pid_t)status_number(owner.pid, "Tgid");
	}
	return fcntl(job->request.fds[0], F_SETOWN_EX, &owner);
}

static int do_schedule(struct job *job)
{
	pid_t thread = (pid_t)job->request.numbers[0];
	uint32_t head[2]; // of struct sched_attr: its size and the policy
	memcpy(head, job->request.data, sizeof(head));
	if (status_number(thread, "Tgid") != job->client || head[1] != SCHED_OTHER)
		return refuse(EPERM);
	// That thread will wait for our answers.
	syscall(SYS_sched_setattr, 0, job->request.data, 0);
	return (int)syscall(SYS_sched_setattr, thread, job->request.data, 0);
}

static void send_reply(struct job *job, int result, bool is_descriptor)
{
	autoclose int fd = is_descriptor ? result : -1;
	job->reply.error = result < 0 ? errno ?: EIO : 0;
	job->reply.fd = fd;
	message_send(job->reply_socket, &job->reply,
		     offsetof(struct broker_reply, data) + job->reply.size, &fd, 1);
}

// Under 'sudo -E', debuginfod's cache is in a directory of the user's.
static uid_t cache_owner(void)
{
	static const char *const variables[] = {"DEBUGINFOD_CACHE_PATH", "XDG_CACHE_HOME", "HOME"};
	struct stat status;
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		if (getenv(variables[i]) && lstat(getenv(variables[i]), &status) == 0 &&
		    status.st_uid)
			return status.st_uid;
	return USER_SELF;
}

// It may take minutes and needs no capability, so a child does it and replies.
static void download(struct job *job, int socket)
{
	for (const char *digit = job->request.data; *digit; digit++)
		if (!isxdigit((unsigned char)*digit))
			return send_reply(job, refuse(EINVAL), false);
	pid_t child = fork();
	if (child < 0)
		send_reply(job, -1, false);
	if (child)
		return;
	close(socket);
	setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, job->client));
	if (!credentials_act_for(cache_owner()))
		_exit(1);
	credentials_narrow(true);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	char *path = NULL;
	int fd = debug_file_download(job->request.data, &path);
	job->reply.size = path ? strnlen(path, sizeof(job->reply.data)) : 0;
	if (path)
		memcpy(job->reply.data, path, job->reply.size);
	send_reply(job, fd < 0 ? refuse(ENOENT) : fd, true);
	_exit(0);
}

static const struct {
	int (*run)(struct job *job);
	bool returns_descriptor;
} operations[BROKER_OPERATIONS] = {
	// clang-format off
	[BROKER_OPEN] = {do_open, true},
	[BROKER_OPEN_REGULAR] = {do_open_regular, true},
	[BROKER_STAT] = {do_stat, false},
	[BROKER_ACCESS] = {do_access, false},
	[BROKER_READLINK] = {do_readlink, false},
	[BROKER_MKDIR] = {do_mkdir, false},
	[BROKER_UNLINK] = {do_unlink, false},
	[BROKER_RENAME] = {do_rename, false},
	[BROKER_CHOWN] = {do_chown, false},
	[BROKER_CHMOD] = {do_chmod, false},
	[BROKER_SET_TIMES] = {do_set_times, false},
	[BROKER_PERF_OPEN] = {do_perf_open, true},
	[BROKER_SIGNAL] = {do_signal, false},
	[BROKER_SET_OWNER] = {do_set_owner, false},
	[BROKER_SCHEDULE] = {do_schedule, false},
	// clang-format on
};

// False once the client has hung up.
static bool answer(struct job *job, int socket)
{
	struct broker_request *request = &job->request;
	int fds[3];
	// Its last bytes stay 0, so that both paths end.
	memset(request, 0, sizeof(*request));
	if (message_receive(socket, request, sizeof(*request) - BROKER_SPARE, fds, 3) <= 0)
		return false;
	job->reply_socket = fds[0];
	job->reply.size = 0;
	bool is_whole = true;
	for (size_t i = 0, next = 1; i < ARRAY_SIZE(request->fds); i++) {
		is_whole &= request->fds[i] < 0 || fds[next] >= 0;
		request->fds[i] = request->fds[i] < 0 ? -1 : fds[next++];
	}
	uint32_t operation = request->operation;
	if (!is_whole || operation >= BROKER_OPERATIONS)
		send_reply(job, refuse(is_whole ? EINVAL : EMFILE), false);
	else if (operation == BROKER_DOWNLOAD)
		download(job, socket);
	else
		send_reply(job, operations[operation].run(job),
			   operations[operation].returns_descriptor);
	credentials_act_for(USER_SELF);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close_indirect(&fds[i]);
	return true;
}

static int client_socket;

static void exit_if_hung_up(int number)
{
	(void)number;
	int cause = errno;
	if (poll(&(struct pollfd){.fd = client_socket}, 1, 0) > 0)
		_exit(0);
	errno = cause;
}

// The client may be killed while we wait to open a FIFO for it, which could take for ever.
static void watch_for_hang_up(int socket)
{
	client_socket = socket;
	sigaction(SIGIO, &(struct sigaction){.sa_handler = exit_if_hung_up, .sa_flags = SA_RESTART},
		  NULL);
	sigset_t input;
	sigemptyset(&input);
	sigaddset(&input, SIGIO);
	sigprocmask(SIG_UNBLOCK, &input, NULL);
	fcntl(socket, F_SETOWN, getpid());
	fcntl(socket, F_SETFL, O_ASYNC);
}

void serve(const struct confinement *confinement, int socket, pid_t client)
{
	prctl(PR_SET_NAME, "oplens-broker");
	signal(SIGCHLD, SIG_IGN); // so that downloads leave no zombies
	credentials_narrow(false);
	watch_for_hang_up(socket);
	struct job job = {.confinement = confinement, .client = client};
	while (answer(&job, socket))
		continue;
}
