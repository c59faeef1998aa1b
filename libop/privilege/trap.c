// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/trap.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "libop/arch/trapped_call.h"
#include "libop/base/broker.h"
#include "libop/base/file.h"

enum { CODE_SECCOMP = 1 }; // SYS_SECCOMP, which glibc's headers lack

// clang-format off
const int trapped_calls[] = {
	SYS_openat, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat,
	SYS_mkdir, SYS_mkdirat, SYS_unlink, SYS_rmdir, SYS_unlinkat, SYS_rename, SYS_renameat,
	SYS_renameat2, SYS_fchown, SYS_fchmod, SYS_utimensat, SYS_perf_event_open,
	SYS_rt_sigqueueinfo, SYS_sched_setattr, SYS_getuid, SYS_geteuid, -1,
};
// clang-format on

static uid_t first_uid, first_euid;
static struct sigaction earlier; // takes a SIGSYS that somebody sent

struct call {
	struct broker_request request;
	struct broker_reply reply;
};

static long ask(struct call *call, enum broker_operation operation, long first, long second)
{
	call->request.operation = operation;
	call->request.numbers[0] = first;
	call->request.numbers[1] = second;
	return broker_ask(&call->request, &call->reply);
}

static long ask_of_path(struct call *call, enum broker_operation operation, long directory,
			long path, long flags, long mode)
{
	return broker_add_path(&call->request, 0, (int)directory, (const char *)path)
		       ? ask(call, operation, flags, mode)
		       : -1;
}

static long ask_of_data(struct call *call, enum broker_operation operation, long fd, long data,
			size_t size, long first, long second)
{
	call->request.fds[0] = (int)fd;
	return !data || broker_add(&call->request, (const void *)data, size)
		       ? ask(call, operation, first, second)
		       : -1;
}

static long get_status(struct call *call, long directory, long path, long status, long flags)
{
	int result = file_stat_unaided((int)directory, (const char *)path, (struct stat *)status,
				       (int)flags);
	if (result == 0 || errno != EACCES)
		return result;
	if (ask_of_path(call, BROKER_STAT, directory, path, flags, 0) < 0)
		return -1;
	memcpy((void *)status, call->reply.data, sizeof(struct stat));
	return 0;
}

static long read_link(struct call *call, long directory, long path, long text, size_t room)
{
	if (ask_of_path(call, BROKER_READLINK, directory, path, 0, 0) < 0)
		return -1;
	size_t size = MIN(call->reply.size, room);
	memcpy((void *)text, call->reply.data, size);
	return (long)size;
}

static long move(struct call *call, long directory, long path, long new_directory, long new_path,
		 long flags)
{
	return broker_add_path(&call->request, 0, (int)directory, (const char *)path) &&
			       broker_add_path(&call->request, 1, (int)new_directory,
					       (const char *)new_path)
		       ? ask(call, BROKER_RENAME, flags, 0)
		       : -1;
}

// Returns as the call's wrapper in libc does.
static long forward(struct call *call, int number, const long *a)
{
	switch (number) {
	case SYS_openat:
		return file_origin() ? file_open_for(*file_origin(), (const char *)a[1])
				     : ask_of_path(call, BROKER_OPEN, a[0], a[1], a[2], a[3]);
	case SYS_newfstatat:
		return get_status(call, a[0], a[1], a[2], a[3]);
	case SYS_access:
		return ask_of_path(call, BROKER_ACCESS, AT_FDCWD, a[0], 0, a[1]);
	case SYS_faccessat:
	case SYS_faccessat2:
		return ask_of_path(call, BROKER_ACCESS, a[0], a[1],
				   number == SYS_faccessat ? 0 : a[3], a[2]);
	case SYS_readlink:
		return read_link(call, AT_FDCWD, a[0], a[1], a[2]);
	case SYS_readlinkat:
		return read_link(call, a[0], a[1], a[2], a[3]);
	case SYS_mkdir:
		return ask_of_path(call, BROKER_MKDIR, AT_FDCWD, a[0], 0, a[1]);
	case SYS_mkdirat:
		return ask_of_path(call, BROKER_MKDIR, a[0], a[1], 0, a[2]);
	case SYS_unlink:
	case SYS_rmdir:
		return ask_of_path(call, BROKER_UNLINK, AT_FDCWD, a[0],
				   number == SYS_rmdir ? AT_REMOVEDIR : 0, 0);
	case SYS_unlinkat:
		return ask_of_path(call, BROKER_UNLINK, a[0], a[1], a[2], 0);
	case SYS_rename:
		return move(call, AT_FDCWD, a[0], AT_FDCWD, a[1], 0);
	case SYS_renameat:
	case SYS_renameat2:
		return move(call, a[0], a[1], a[2], a[3], number == SYS_renameat ? 0 : a[4]);
	case SYS_fchown:
		return ask_of_data(call, BROKER_CHOWN, a[0], 0, 0, a[1], a[2]);
	case SYS_fchmod:
		return ask_of_data(call, BROKER_CHMOD, a[0], 0, 0, 0, a[1]);
	case SYS_utimensat: // only as futimens uses it, with no path
		return ask_of_data(call, BROKER_SET_TIMES, a[1] ? -1 : a[0], a[2],
				   2 * sizeof(struct timespec), 0, 0);
	case SYS_perf_event_open:
		return ask_of_data(call, BROKER_PERF_OPEN, a[3], a[0],
				   sizeof(struct perf_event_attr), a[1], a[2]);
	case SYS_kill:
		// Where our own rights do, the receiver should see that it came from us.
		if (a[1] == SIGCONT && syscall(SYS_kill, a[0], a[1], TRAP_BYPASS) == 0)
			return 0;
		return ask(call, BROKER_SIGNAL, (pid_t)a[0] ?: -getpgrp(), a[1]);
	case SYS_rt_sigqueueinfo:
		return ask_of_data(call, BROKER_SIGNAL, -1, a[2], sizeof(siginfo_t), a[0], a[1]);
	case SYS_fcntl: // a file sends signals with the rights of whoever set its owner
		return ask_of_data(call, BROKER_SET_OWNER, a[0], a[2], sizeof(struct f_owner_ex), 0,
				   0);
	case SYS_sched_setattr:
		return ask_of_data(call, BROKER_SCHEDULE, -1, a[1], *(const uint32_t *)a[1],
				   (pid_t)a[0] ?: gettid(), 0);
	// The broker makes files for the user that the process began as, who so remains its user.
	case SYS_getuid:
		return first_uid;
	case SYS_geteuid:
		return first_euid;
	default:
		errno = ENOSYS;
		return -1;
	}
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
	if (info->si_code != CODE_SECCOMP) {
		if (earlier.sa_flags & SA_SIGINFO)
			earlier.sa_sigaction(signal, info, context);
		return;
	}
	int saved = errno;
	long arguments[5];
	for (int i = 0; i < (int)ARRAY_SIZE(arguments); i++)
		arguments[i] = arch_syscall_argument(context, i);
	struct call call;
	broker_begin(&call.request, BROKER_OPEN);
	long result = forward(&call, info->si_syscall, arguments);
	arch_set_syscall_result(context, result < 0 ? -errno : result);
	errno = saved;
}

void trap_install(void)
{
	first_uid = getuid();
	first_euid = geteuid();
	sigset_t trap;
	sigemptyset(&trap);
	sigaddset(&trap, SIGSYS);
	sigaction(SIGSYS,
		  &(struct sigaction){.sa_sigaction = on_trap,
				      .sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART},
		  &earlier);
	sigprocmask(SIG_UNBLOCK, &trap, NULL);
}
