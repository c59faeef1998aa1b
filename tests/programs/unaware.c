// SPDX-License-Identifier: GPL-2.0-or-later
// unaware CASE: does what a profiler could disturb, between rounds of redundant loads. 0 if all is
// well.
#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#define KEPT __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1)))

static volatile long table[512];
static volatile sig_atomic_t counts[NSIG];

static long thread_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static KEPT void reread(const volatile long *words, long ms)
{
	errno = EDOM;
	for (long end = thread_ms() + ms; thread_ms() < end;)
		for (int i = 0; i < 100000; i++)
			(void)words[i % 512];
	CHECK(errno == EDOM);
}

static KEPT void afterwards(void)
{
	reread(table, 80);
	__asm__ volatile("");
}

static void count(int number)
{
	counts[number]++;
}

static void handlers(void)
{
	for (int number = 1; number < NSIG; number++)
		signal(number, count);
	setitimer(ITIMER_PROF, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
	__asm__ volatile("int3");
	while (counts[SIGPROF] <= 10)
		afterwards();
	setitimer(ITIMER_PROF, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
	for (int number = 1; number < NSIG; number++)
		CHECK(number == SIGPROF || counts[number] == (number == SIGTRAP));
}

static void masks(void)
{
	sigset_t all, pending;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	afterwards();
	sigpending(&pending);
	CHECK(sigisemptyset(&pending) && sigtimedwait(&all, NULL, &(struct timespec){0, 0}) < 0);
}

static char small_stack[3 * 4096];

static void on_small_stack(int number)
{
	counts[number] =
		(size_t)((char *)__builtin_frame_address(0) - small_stack) < sizeof(small_stack);
}

static void stacks(void)
{
	stack_t now;
	CHECK(sigaltstack(NULL, &now) == 0 && now.ss_flags == SS_DISABLE);
	// A coroutine's stack has no room for a signal's frame.
	static char tiny[4096 + 2048];
	static ucontext_t home, away;
	reread(table, 1);
	getcontext(&away);
	away.uc_stack = (stack_t){tiny + 4096, 0, 2048};
	away.uc_link = &home;
	makecontext(&away, afterwards, 0);
	swapcontext(&home, &away);
	for (int i = 0; i < 4096; i++)
		CHECK(!tiny[i]);
	CHECK(sigaltstack(&(stack_t){small_stack, 0, sizeof(small_stack)}, NULL) == 0);
	sigaction(SIGUSR1,
		  &(struct sigaction){.sa_handler = on_small_stack, .sa_flags = SA_ONSTACK}, NULL);
	afterwards();
	raise(SIGUSR1);
	CHECK(counts[SIGUSR1] && sigaltstack(NULL, &now) == 0 && now.ss_sp == small_stack);
}

static void blocking(void)
{
	for (int i = 0; i < 50; i++) {
		reread(table, 2);
		CHECK(poll(NULL, 0, 1) == 0 && usleep(100) == 0);
	}
	afterwards();
}

static void descriptors(void)
{
	reread(table, 50);
	int first = open("/dev/null", O_RDONLY);
	CHECK(first == 3 && syscall(SYS_close_range, 3, ~0U, 0) == 0);
	reread(table, 250);
	afterwards();
	CHECK(open("/dev/null", O_RDONLY) == first);
}

static void children(void)
{
	int status;
	reread(table, 20);
	if (!fork()) {
		reread(table, 20);
		execl("/proc/self/exe", "unaware", "plain", NULL);
	}
	CHECK(wait(&status) > 0 && status == 0 &&
	      system("exit 3") == 3 << 8); // NOLINT(cert-env33-c)
	if (!fork()) {
		afterwards();
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
}

static pthread_barrier_t all_there;

static void *wait_for_others(void *busy)
{
	if (busy)
		afterwards();
	pthread_barrier_wait(&all_there);
	return NULL;
}

static void threads(void)
{
	enum { THREADS = 2000 };
	static pthread_t ids[THREADS];
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	pthread_barrier_init(&all_there, NULL, THREADS + 1);
	for (long i = 0; i < THREADS; i++)
		CHECK(pthread_create(&ids[i], &small, wait_for_others, i == 7 ? ids : NULL) == 0);
	CHECK(setgid(getgid()) == 0); // libc signals every thread for this
	pthread_barrier_wait(&all_there);
	for (int i = 0; i < THREADS; i++)
		pthread_join(ids[i], NULL);
}

static void *watch_limit(void *expected)
{
	for (long end = thread_ms() + 10; thread_ms() < end;) {
		struct rlimit now;
		CHECK(getrlimit(RLIMIT_NOFILE, &now) == 0 && now.rlim_cur == *(rlim_t *)expected);
	}
	return NULL;
}

// The agent has no descriptor in the program, whose limit never changes.
static void limits(void)
{
	struct rlimit limit;
	pthread_t ids[12];
	getrlimit(RLIMIT_NOFILE, &limit);
	for (int i = 0; i < 12; i++)
		CHECK(pthread_create(&ids[i], NULL, watch_limit, &limit.rlim_cur) == 0);
	for (int i = 0; i < 12; i++)
		pthread_join(ids[i], NULL);
	afterwards();
	for (int fd = 3; fd < (int)limit.rlim_cur; fd++)
		CHECK(fcntl(fd, F_GETFD) < 0);
	CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0);
}

static int in_c11_thread(void *unused)
{
	(void)unused;
	afterwards();
	return -3;
}

static void c11(void)
{
	thrd_t id;
	int result;
	CHECK(thrd_create(&id, in_c11_thread, NULL) == thrd_success &&
	      thrd_join(id, &result) == thrd_success && result == -3);
}

static void on_expiry(union sigval unused)
{
	(void)unused;
}

// libc makes a thread of its own for this.
static void timer(void)
{
	timer_t id;
	struct sigevent how = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_expiry};
	CHECK(timer_create(CLOCK_MONOTONIC, &how, &id) == 0);
	afterwards();
}

static void *reread_briefly(void *unused)
{
	reread(table, 20);
	return unused;
}

static void brief(void)
{
	for (int i = 0; i < 25; i++) {
		pthread_t id;
		CHECK(pthread_create(&id, NULL, reread_briefly, NULL) == 0 &&
		      pthread_join(id, NULL) == 0);
	}
}

static void slow(void)
{
	reread(table, 500);
}

// libc would leave the agent's signal unblocked.
static void deaf(void)
{
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){UINT64_MAX}, NULL, sizeof(uint64_t));
	reread(table, 300);
}

static void unmapping(void)
{
	for (int i = 0; i < 50; i++) {
		long *words = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		reread(words, 2);
		munmap(words, 4096);
	}
	afterwards();
}

// It needs all the watchpoints itself.
static void debugged(void)
{
	reread(table, 10);
	for (int i = 0; i < 4; i++) {
		struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
					       .size = sizeof(attr),
					       .exclude_kernel = 1,
					       .exclude_hv = 1,
					       .bp_type = HW_BREAKPOINT_W,
					       .bp_addr = (size_t)&small_stack[i],
					       .bp_len = 1};
		CHECK(syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) >= 0);
	}
	reread(table, 300);
}

KEEP static void *allocate_large(void)
{
	void *volatile block = malloc(1 << 20);
	return block;
}

KEEP static void *allocate_first(void)
{
	void *volatile block = malloc(800);
	return block;
}

// A block that operf is told of gives its address to one that it is not; a large one follows.
static void reuses(void)
{
	void *first = allocate_first();
	uintptr_t address = (uintptr_t)first;
	for (int i = 0; i < 5000; i++) {
		void *volatile small = malloc(24);
		free(small);
	}
	free(first);
	volatile long *second = malloc(800), *large = allocate_large();
	CHECK((uintptr_t)second == address);
	for (int i = 0; i < 100; i++)
		second[i] = large[i] = 1;
	for (long end = thread_ms() + 300; thread_ms() < end;)
		for (int i = 0; i < 100000; i++) {
			CHECK(second[i % 100]);
			CHECK(large[i % 100]);
		}
	free((void *)second);
	free((void *)large);
}

static void churns(void)
{
	for (long end = thread_ms() + 300; thread_ms() < end;) {
		for (int i = 0; i < 100000; i++) {
			void *volatile block = malloc(24);
			free(block);
		}
	}
}

// The kernel reads each of these stores, which a watchpoint cannot see.
static void writes(void)
{
	int null = open("/dev/null", O_WRONLY), ends[2];
	CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
	for (long end = thread_ms() + 350, round = 0; thread_ms() < end; round++) {
		for (int i = 0; i < 512; i++)
			table[i] = i;
		if (round % 8)
			CHECK(write(null, (void *)table, sizeof(table)) > 0);
		else
			CHECK(send(ends[0], (void *)table, sizeof(table), 0) > 0 &&
			      recv(ends[1], NULL, 0, 0) == 0);
	}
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
	} cases[] = {{"plain", afterwards}, CASE(handlers),    CASE(masks),    CASE(stacks),
		     CASE(blocking),	    CASE(descriptors), CASE(children), CASE(threads),
		     CASE(unmapping),	    CASE(debugged),    CASE(writes),   CASE(reuses),
		     CASE(churns),	    CASE(limits),      CASE(c11),      CASE(timer),
		     CASE(brief),	    CASE(slow),	       CASE(deaf)};
	for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
