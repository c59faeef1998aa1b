// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "libop/privilege/trap.h"

#define NAMESPACES                                                                     \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)

// clang-format off
static const int allowed[] = {
	// Memory
	SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_memfd_create,
	// Descriptors
	SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_sendfile,
	SYS_copy_file_range, SYS_lseek, SYS_getdents64, SYS_fstat, SYS_fstatfs, SYS_flock,
	SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_fadvise64, SYS_dup, SYS_dup2,
	SYS_dup3, SYS_close, SYS_close_range, SYS_getcwd,
	// Messages and waiting
	SYS_pipe2, SYS_eventfd2, SYS_signalfd4, SYS_accept4, SYS_getsockopt, SYS_setsockopt,
	SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_shutdown, SYS_poll, SYS_ppoll,
	SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_futex, SYS_nanosleep,
	SYS_clock_nanosleep, SYS_restart_syscall,
	// Its own threads and children
	SYS_set_robust_list, SYS_rseq, SYS_prctl, SYS_prlimit64, SYS_wait4, SYS_waitid, SYS_exit,
	SYS_exit_group, SYS_setpgid, SYS_setsid, SYS_sched_getaffinity, SYS_sched_setaffinity,
	SYS_sched_yield, SYS_getpriority, SYS_setpriority, SYS_pidfd_open,
	// Its own signals
	SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending,
	SYS_rt_sigtimedwait, SYS_pause, SYS_sigaltstack, SYS_tgkill, SYS_setitimer, SYS_timer_create,
	SYS_timer_settime, SYS_timer_delete,
	// Questions
	SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getpgrp, SYS_getsid, SYS_getgid,
	SYS_getegid, SYS_getcpu, SYS_getrusage, SYS_getrandom, SYS_clock_gettime, SYS_clock_getres,
	SYS_gettimeofday, SYS_time, SYS_uname, SYS_sysinfo,
};
// clang-format on

// A call is allowed if the bits of `mask` in one argument have this value.
static const struct {
	int call;
	unsigned argument;
	uint32_t mask, value;
} allowed_if[] = {
	{SYS_clone, 0, NAMESPACES, 0},
	{SYS_socketpair, 1, 0xf, SOCK_SEQPACKET},
	{SYS_socketpair, 1, 0xf, SOCK_STREAM},
	{SYS_ioctl, 1, _IOC_TYPEMASK << _IOC_TYPESHIFT,
	 _IOC_TYPE(PERF_EVENT_IOC_ID) << _IOC_TYPESHIFT},
	{SYS_ioctl, 1, UINT32_MAX, FS_IOC_GETVERSION},
	{SYS_ioctl, 1, UINT32_MAX, FIONREAD},
	{SYS_ioctl, 1, UINT32_MAX, TCGETS},
	{SYS_ioctl, 1, UINT32_MAX, TIOCGWINSZ},
	{SYS_ioctl, 1, UINT32_MAX, TIOCGPGRP},
	{SYS_ioctl, 1, UINT32_MAX, TIOCSPGRP},
};

static const struct {
	int call;
	struct scmp_arg_cmp trapped, allowed;
} trapped_if[] = {
	// With AT_EMPTY_PATH it is glibc's fstat, or file_stat_unaided; neither needs rights.
	{SYS_newfstatat,
	 {3, SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, 0},
	 {3, SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, AT_EMPTY_PATH}},
	{SYS_kill, {2, SCMP_CMP_NE, TRAP_BYPASS, 0}, {2, SCMP_CMP_EQ, TRAP_BYPASS, 0}},
	{SYS_fcntl, {1, SCMP_CMP_EQ, F_SETOWN_EX, 0}, {1, SCMP_CMP_NE, F_SETOWN_EX, 0}},
};

// It is there in a build for the tests, and traces the process at its exit to look for leaks.
extern void __sanitizer_print_stack_trace(void) __attribute__((weak));

static int add_rules(scmp_filter_ctx filter)
{
	static const int for_sanitizers[] = {SYS_ptrace, SYS_open, SYS_getdents, SYS_arch_prctl};
	int failure = 0;
	for (size_t i = 0; i < ARRAY_SIZE(allowed) && !failure; i++)
		failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(allowed_if) && !failure; i++)
		failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_if[i].call, 1,
					   SCMP_CMP64(allowed_if[i].argument, SCMP_CMP_MASKED_EQ,
						      allowed_if[i].mask, allowed_if[i].value));
	for (size_t i = 0; i < ARRAY_SIZE(for_sanitizers) && !failure; i++)
		if (__sanitizer_print_stack_trace)
			failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, for_sanitizers[i], 0);
	for (const int *call = trapped_calls; *call >= 0 && !failure; call++)
		failure = seccomp_rule_add(filter, SCMP_ACT_TRAP, *call, 0);
	for (size_t i = 0; i < ARRAY_SIZE(trapped_if) && !failure; i++)
		failure = seccomp_rule_add(filter, SCMP_ACT_TRAP, trapped_if[i].call, 1,
					   trapped_if[i].trapped)
				  ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, trapped_if[i].call, 1,
						      trapped_if[i].allowed);
	return failure;
}

struct error *filter_install(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	// Kernels before 5.16 would otherwise slow the process down against speculation attacks.
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
	seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
	int failure = add_rules(filter) ?: seccomp_load(filter);
	seccomp_release(filter);
	return failure ? error_append(
				 error_os(-failure, "install a seccomp filter"),
				 "; root needs one to read other users' files safely, so run this as an ordinary user")
		       : NULL;
}
