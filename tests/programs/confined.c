// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * confined CASE: restricts itself or arranges its signals in some way, and then allocates and reads
 * enough to keep an agent busy. 0 if all is well. With -DRAW its filters go round libc.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#include "spin.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum { MIB = 1 << 20, AUTODISARM = -2147483647 - 1, UNSUPPORTED = 77 };

static volatile long table[512];

static void reread(void)
{
	for (int i = 0; i < 8000000; i++)
		(void)table[i % 512];
}

// Its records fill a lane several times. Once the heap exists, it makes no system call.
KEEP static void work(void)
{
	for (int i = 0; i < 50000; i++) {
		void *volatile block = malloc(40);
		free(block);
	}
	reread();
}

static void wait_for_child(void)
{
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}

// Filters

#ifdef RAW
static long enter_kernel(long number, long first, long second, const void *third)
{
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third)
			 : "rcx", "r11", "memory");
	return number;
}
#define PRCTL(option, mode, program) enter_kernel(SYS_prctl, option, mode, program)
#else
#define enter_kernel syscall
#define PRCTL prctl
#endif

// The listed calls get one verdict, and all others the other.
static void filter(const int *calls, size_t count, bool allows, int flags)
{
	struct sock_filter rules[64] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)}, *end = rules + 1;
	for (size_t i = 0; i < count; i++)
		*end++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i], count - i, 0);
	*end++ = (struct sock_filter)BPF_STMT(BPF_RET, allows ? SECCOMP_RET_KILL_PROCESS
							      : SECCOMP_RET_ALLOW);
	*end++ = (struct sock_filter)BPF_STMT(BPF_RET, allows ? SECCOMP_RET_ALLOW
							      : SECCOMP_RET_KILL_PROCESS);
	struct sock_fprog program = {end - rules, rules};
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
#ifndef ONLY_PRCTL
	if (flags >= 0)
		return CHECK(enter_kernel(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) ==
			     0);
#endif
	(void)flags;
	CHECK(PRCTL(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void only_exit(int flags)
{
	filter((int[]){SYS_exit_group}, 1, true, flags);
}

static void by_prctl(void)
{
	work();
	only_exit(-1);
	work();
}

void by_seccomp(void);
void by_seccomp(void)
{
	work();
	only_exit(0);
	work();
}

static void strict(void)
{
	work();
	CHECK(PRCTL(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, NULL) == 0);
	work();
	syscall(SYS_exit, 0);
}

static atomic_int rounds[3];

static void *work_for_ever(void *count)
{
	for (;; ++*(atomic_int *)count)
		work();
}

static void wait_for_rounds(int more)
{
	for (size_t i = 0; i < COUNT(rounds); i++)
		for (int goal = rounds[i] + more; rounds[i] < goal;)
			continue;
}

static void start_workers(size_t stack_size)
{
	pthread_t id;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack_size);
	for (size_t i = 0; i < COUNT(rounds); i++)
		CHECK(pthread_create(&id, &attributes, work_for_ever, &rounds[i]) == 0);
	for (size_t i = 0; i < COUNT(rounds); i++)
		while (!rounds[i])
			usleep(1000);
}

static void tsync(void)
{
	start_workers(MIB);
	only_exit(SECCOMP_FILTER_FLAG_TSYNC);
	wait_for_rounds(1);
}

static void forked(void)
{
	work();
	filter((int[]){SYS_exit_group, SYS_clone, SYS_set_robust_list, SYS_wait4}, 4, true, 0);
	if (fork())
		return wait_for_child();
	work();
}

// All that the agent has to add to the calls of the loader and of libc.
static const int agents_calls[] = {SYS_fcntl,
				   SYS_lseek,
				   SYS_madvise,
				   SYS_mremap,
				   SYS_gettid,
				   SYS_getpid,
				   SYS_futex,
				   SYS_remap_file_pages,
				   SYS_process_vm_readv,
				   SYS_rt_sigaction,
				   SYS_rt_sigreturn,
				   SYS_sigaltstack};

// The environment is one that no hook of the agent sees.
static void inherited(void)
{
	filter(agents_calls, COUNT(agents_calls), false, 0);
	syscall(SYS_execve, "/proc/self/exe", (const char *[]){"confined", "work", NULL}, environ);
	CHECK(false);
}

static void harmless(void)
{
	filter((int[]){SYS_reboot, SYS_ptrace}, 2, false, 0);
	work();
}

// Namespaces and users

static void enter(int namespaces)
{
	work();
	if (unshare(CLONE_NEWUSER | namespaces) < 0)
		exit(UNSUPPORTED);
	work();
}

static void namespaces(void)
{
	enter(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET);
	if (fork())
		return wait_for_child();
	CHECK(getpid() == 1);
	work();
}

static void jailed(void)
{
	enter(0);
	CHECK(chroot(".") == 0);
	work();
	if (fork())
		return wait_for_child();
	work();
}

static void *work_once(void *unused)
{
	work();
	return unused;
}

static void new_user(void)
{
	pthread_t id;
	start_workers(MIB);
	if (setuid(65533) < 0)
		exit(UNSUPPORTED);
	CHECK(pthread_create(&id, NULL, work_once, NULL) == 0 && pthread_join(id, NULL) == 0);
}

// Limits

static void limit(int resource, rlim_t most)
{
	CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
}

static void descriptors(void)
{
	limit(RLIMIT_NOFILE, 16);
	start_workers(MIB);
	int count = 0;
	DIR *list = opendir("/proc/self/fd");
	while (readdir(list))
		count++;
	closedir(list);
	CHECK(count == 2 + 3 + 1);
	for (int fd = 3; fd < 16; fd++)
		CHECK(open("/dev/null", O_RDONLY) == fd);
	wait_for_rounds(1);
	CHECK(close_range(3, ~0U, 0) == 0 && dup2(0, 15) == 15);
	work();
}

// Most of the limit is needed.
static void locked(void)
{
	struct rlimit most;
	getrlimit(RLIMIT_MEMLOCK, &most);
	if (most.rlim_max < 8L * MIB)
		exit(UNSUPPORTED);
	limit(RLIMIT_MEMLOCK, 8L * MIB);
	work();
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	void *volatile block = malloc(3L * MIB);
	CHECK(block);
	free(block);
	work();
}

static void locked_threads(void)
{
	start_workers(1 << 16);
	CHECK(mlockall(MCL_FUTURE) == 0);
	wait_for_rounds(1);
}

// Prints how many MiB it gets.
static void exhaust(void)
{
	int count = 0;
	work();
	printf("got ");
	while (mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
		count++;
	printf("%d\n", count);
	work();
}

static void lowered(void)
{
	work();
	limit(RLIMIT_AS, 32L * MIB);
	exhaust();
}

static void queued(void)
{
	sigset_t one;
	sigemptyset(&one);
	sigaddset(&one, SIGRTMIN);
	sigprocmask(SIG_BLOCK, &one, NULL);
	limit(RLIMIT_SIGPENDING, 1000);
	work();
	while (sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0)
		continue;
	work();
	work();
	CHECK(signal(SIGIO, SIG_IGN) == SIG_DFL);
}

// As launchers do between fork and exec.
static void reset(void)
{
	work();
	for (long number = 1; number < NSIG; number++)
		syscall(SYS_rt_sigaction, number, (long[4]){(long)SIG_DFL}, NULL, 8L);
	work();
}

// Signal stacks

static struct {
	char below[8192], stack[65536];
} alternate;
static volatile int handled;

static bool is_on_alternate(void)
{
	return (size_t)((char *)__builtin_frame_address(0) - alternate.stack) <
	       sizeof(alternate.stack);
}

static void set_stack(size_t size, int flags)
{
	CHECK(sigaltstack(&(stack_t){alternate.stack, flags, size}, NULL) == 0);
}

static int stack_flags(void)
{
	stack_t now;
	CHECK(sigaltstack(NULL, &now) == 0);
	return now.ss_flags;
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *))
{
	struct sigaction now,
		wanted = {.sa_sigaction = handler, .sa_flags = SA_ONSTACK | SA_SIGINFO};
	CHECK(sigaction(number, &wanted, NULL) == 0 && sigaction(number, NULL, &now) == 0);
	CHECK(now.sa_sigaction == handler && (now.sa_flags & SA_ONSTACK));
}

KEEP static int descend(int kib) // NOLINT(misc-no-recursion)
{
	volatile char page[1024];
	page[0] = 1;
	return kib ? descend(kib - 1) + page[0] : 0;
}

#define HANDLER(name)                                                         \
	static void name(int number, __attribute__((unused)) siginfo_t *info, \
			 __attribute__((unused)) void *context)

HANDLER(go_deep)
{
	reread();
	handled += descend(2000) == 2000 && info->si_signo == number && stack_flags() == SS_DISABLE;
}

static void no_stack(void)
{
	handle(SIGUSR1, go_deep);
	raise(SIGUSR1);
	CHECK(handled && (void *)signal(SIGUSR1, SIG_DFL) == (void *)go_deep);
}

// The kernel accepts it, though most processors' frames do not fit.
static void tiny_stack(void)
{
	CHECK(syscall(SYS_sigaltstack, &(stack_t){alternate.stack, 0, 2048}, NULL) == 0);
	work();
	for (size_t i = 0; i < sizeof(alternate); i++)
		CHECK(!((char *)&alternate)[i]);
}

HANDLER(expect_alternate)
{
	reread();
	handled += is_on_alternate() && stack_flags() == SS_ONSTACK && info->si_signo == number &&
		   ((ucontext_t *)context)->uc_stack.ss_sp == alternate.stack &&
		   sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) < 0 && errno == EPERM;
}

static void together(void)
{
	sigset_t all, before;
	sigfillset(&all);
	set_stack(sizeof(alternate.stack), 0);
	sigprocmask(SIG_BLOCK, &all, &before);
	for (int number = SIGRTMIN; number < SIGRTMIN + 3; number++) {
		handle(number, expect_alternate);
		raise(number);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	CHECK(handled == 3 && stack_flags() == 0);
}

static ucontext_t in_handler, coroutine;

HANDLER(switch_away)
{
	handled += number && is_on_alternate() && stack_flags() == SS_DISABLE;
	swapcontext(&in_handler, &coroutine);
}

static void disarmed(void)
{
	static char small[4096 + 1024];
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){small + 4096, 0, 1024};
	coroutine.uc_link = &in_handler;
	makecontext(&coroutine, reread, 0);
	set_stack(sizeof(alternate.stack), AUTODISARM);
	handle(SIGUSR1, switch_away);
	raise(SIGUSR1);
	CHECK(handled && stack_flags() == AUTODISARM);
	for (int i = 0; i < 4096; i++)
		CHECK(!small[i]);
}

HANDLER(leave)
{
	work();
	_exit(!(number == SIGSEGV && is_on_alternate()));
}

static void overflow(void)
{
	set_stack(sizeof(alternate.stack), 0);
	handle(SIGSEGV, leave);
	limit(RLIMIT_STACK, MIB);
	CHECK(descend(1 << 20) < 0);
}

// The processor's modes

static void *reread_in_thread(void *unused)
{
	reread();
	return unused;
}

// Any rounding is fatal, and for a while so is any misaligned access.
static void trapping(void)
{
	enum { ALIGNMENT_CHECK = 1 << 18 };
	CHECK(!(_mm_getcsr() & _MM_EXCEPT_MASK));
	_MM_SET_EXCEPTION_MASK(0);
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, reread_in_thread, NULL) == 0);
	work();
	CHECK(pthread_join(thread, NULL) == 0);
	__writeeflags(__readeflags() | ALIGNMENT_CHECK);
	for (int i = 0; i < 5; i++)
		reread();
	__writeeflags(__readeflags() & ~ALIGNMENT_CHECK);
}

// operf's troubles

static void work_after(int number)
{
	work();
	CHECK(kill(getppid(), number) == 0);
	for (int i = 0; i < 3; i++) {
		if (!fork()) {
			work();
			_exit(0);
		}
		work();
		wait_for_child();
	}
	puts("done");
}

static void stopped(void)
{
	work_after(SIGSTOP);
	kill(getppid(), SIGCONT);
}

static void killed(void)
{
	work_after(SIGKILL);
}

// Starts a short thread when it is told to.
static void prompted(void)
{
	pthread_t thread;
	CHECK(write(STDOUT_FILENO, "\n", 1) == 1 && getchar() == '\n');
	CHECK(pthread_create(&thread, NULL, reread_in_thread, NULL) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
}

int main(int argc, char **argv)
{
#define CASE(name)          \
	{                   \
#name, name \
	}
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {CASE(work),       CASE(by_prctl),	     CASE(by_seccomp), CASE(strict),
		     CASE(tsync),      CASE(forked),	     CASE(inherited),  CASE(harmless),
		     CASE(namespaces), CASE(jailed),	     CASE(new_user),   CASE(descriptors),
		     CASE(locked),     CASE(locked_threads), CASE(exhaust),    CASE(lowered),
		     CASE(queued),     CASE(reset),	     CASE(no_stack),   CASE(tiny_stack),
		     CASE(together),   CASE(disarmed),	     CASE(overflow),   CASE(stopped),
		     CASE(killed),     CASE(trapping),	     CASE(prompted)};
	// confined forbid NUMBER COMMAND...: as a container or a service manager would run it.
	if (argc > 3 && strcmp(argv[1], "forbid") == 0) {
		filter((int[]){(int)strtol(argv[2], NULL, 10)}, 1, false, 0);
		execvp(argv[3], argv + 3);
	}
	for (size_t i = 0; argc == 2 && i < COUNT(cases); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
