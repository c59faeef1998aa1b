// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The hooks for calls by which a program restricts itself, or needs something that the agent has.
 * The agent steps aside before such a call, if it would be in the way afterwards.
 */
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <threads.h>

#include "daemon/agent/next.h"

// A filter without a program, or strict mode with flags, only asks what the kernel has.
static enum coverage before_seccomp(bool is_strict, bool is_filter, uintptr_t program)
{
	if (!is_strict && !(is_filter && program))
		return COVERAGE_WHOLE;
	return is_strict || !sandbox_allows_agent(program) ? COVERAGE_SANDBOX : COVERAGE_WHOLE;
}

static enum coverage before_prctl(const uintptr_t a[])
{
	int option = (int)a[0];
	if (option == PR_SET_SECCOMP)
		return before_seccomp((int)a[1] == SECCOMP_MODE_STRICT,
				      (int)a[1] == SECCOMP_MODE_FILTER, a[2]);
	// The agent reads the time stamp counter, and makes system calls from outside libc.
	return (option == PR_SET_TSC && (int)a[1] == PR_TSC_SIGSEGV) ||
			       (option == PR_SET_SYSCALL_USER_DISPATCH && a[1])
		       ? COVERAGE_SANDBOX
		       : COVERAGE_WHOLE;
}

// Root may be without the capability, as in a container, so it is tried.
static bool may_lock_any_amount(void)
{
	struct rlimit limit = {0};
	arch_syscall(SYS_prlimit64, 0, RLIMIT_MEMLOCK, NULL, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		return true;
	size_t size = limit.rlim_cur + PAGE;
	long start = arch_syscall(SYS_mmap, NULL, size, (long)PROT_NONE,
				  (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED), -1L, 0L);
	return start >= 0 && arch_syscall(SYS_munmap, start, size) == 0;
}

static enum coverage before_limit(int pid, int resource, uintptr_t wanted)
{
	bool is_memory = resource == RLIMIT_AS || resource == RLIMIT_DATA;
	struct rlimit limit;
	if ((!is_memory && resource != RLIMIT_SIGPENDING) || !wanted ||
	    (pid && pid != arch_syscall(SYS_getpid)) ||
	    read_safely(&limit, wanted, sizeof(limit)) < sizeof(limit))
		return COVERAGE_WHOLE;
	agent_join(); // which takes memory
	if (is_memory)
		return memory_fits(0, limit.rlim_cur) ? COVERAGE_WHOLE : COVERAGE_MEMORY_LIMIT;
	return watch_end_process && limit.rlim_cur < LEAST_PENDING_SIGNALS ? COVERAGE_SIGNAL_LIMIT
									   : COVERAGE_WHOLE;
}

static enum coverage before_perf_event(uintptr_t attr)
{
	uint32_t type = 0;
	return watch_end_process && read_safely(&type, attr, sizeof(type)) &&
			       type == PERF_TYPE_BREAKPOINT
		       ? COVERAGE_DEBUGGED
		       : COVERAGE_WHOLE;
}

static enum coverage cause_to_step_aside(long number, const uintptr_t a[])
{
	switch (number) {
	case SYS_prctl:
		return before_prctl(a);
	case SYS_seccomp:
		return before_seccomp((int)a[0] == SECCOMP_SET_MODE_STRICT && !(int)a[1],
				      (int)a[0] == SECCOMP_SET_MODE_FILTER, a[2]);
	case SYS_mlockall:
		return may_lock_any_amount() ? COVERAGE_WHOLE : COVERAGE_LOCKED_MEMORY;
	case SYS_setrlimit:
		return before_limit(0, (int)a[0], a[1]);
	case SYS_prlimit64:
		return before_limit((int)a[0], (int)a[1], a[2]);
	case SYS_perf_event_open:
		return before_perf_event(a[0]);
	case SYS_rt_sigaction: // some reset every signal after fork
		return COVERAGE_SIGNAL_TAKEN;
	default: // Landlock would keep the loader from the agent, and access(2) does not show that
		exec_without_agent();
		return COVERAGE_WHOLE;
	}
}

static void before_call(long number, const uintptr_t a[])
{
	// Counts the inherited filters, if that has not been done.
	if (!process)
		agent_join();
	if (!calls_begin())
		return;
	enum coverage cause = cause_to_step_aside(number, a);
	calls_end();
	if (cause != COVERAGE_WHOLE)
		agent_step_aside(cause);
}

// An allocator may call these while we are still looking for it.
static void *restrict_by(enum next id, long number, const uintptr_t a[6])
{
	if (!is_ready())
		return (void *)with_errno(arch_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]));
	before_call(number, a);
	return next_call(id, a);
}

#define DEFINE_RESTRICTION(name, next_name, number)                                            \
	WORD_HOOK(name)                                                                        \
	{                                                                                      \
		return restrict_by(NEXT_##next_name, number, (uintptr_t[]){a, b, c, d, e, f}); \
	}

DEFINE_RESTRICTION(prctl, prctl, SYS_prctl)
DEFINE_RESTRICTION(mlockall, mlockall, SYS_mlockall)
DEFINE_RESTRICTION(setrlimit, setrlimit, SYS_setrlimit)
DEFINE_RESTRICTION(setrlimit64, setrlimit, SYS_setrlimit)
DEFINE_RESTRICTION(prlimit, prlimit, SYS_prlimit64)
DEFINE_RESTRICTION(prlimit64, prlimit, SYS_prlimit64)

static __attribute__((noinline)) void before_syscall(long number, uintptr_t a, uintptr_t b,
						     uintptr_t c)
{
	before_call(number, (uintptr_t[]){a, b, c});
}

// It ends in a jump, since clone may return on another stack.
EXPORT long hook_syscall(long number, long a, long b, long c, long d, long e,
			 long f) __asm__("syscall");
long hook_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if (!is_ready())
		return with_errno(arch_syscall(number, a, b, c, d, e, f));
	if (number == SYS_sigaltstack && signal_stack_change)
		return with_errno(signal_stack_change((stack_t *)a, (stack_t *)b));
	if (number == SYS_prctl || number == SYS_seccomp || number == SYS_mlockall ||
	    number == SYS_setrlimit || number == SYS_prlimit64 || number == SYS_perf_event_open ||
	    number == SYS_landlock_restrict_self ||
	    (number == SYS_rt_sigaction && (int)a == AGENT_SIGNAL && b && watch_end_process))
		before_syscall(number, a, b, c);
	return ((__typeof__(hook_syscall) *)(void *)next[NEXT_syscall])(number, a, b, c, d, e, f);
}

EXPORT int pthread_create(pthread_t *created, const pthread_attr_t *attributes,
			  void *(*start)(void *), void *argument)
{
	is_ready();
	__typeof__(pthread_create) *create = (void *)next[NEXT_pthread_create];
	void *prepared = watch_before_thread ? watch_before_thread(&start, &argument) : NULL;
	int failure = create(created, attributes, start, argument);
	if (failure == EAGAIN && agent_gives_way(PAGE))
		failure = create(created, attributes, start, argument);
	if (watch_after_thread)
		watch_after_thread(prepared, !failure);
	return failure;
}

// libc's own goes round the function above.
EXPORT int thrd_create(thrd_t *created, thrd_start_t start, void *argument)
{
	int failure = pthread_create(created, NULL, (void *)start, argument);
	return !failure ? thrd_success : failure == ENOMEM ? thrd_nomem : thrd_error;
}
