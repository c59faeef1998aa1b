// SPDX-License-Identifier: GPL-2.0-or-later
/* Gives each thread its signal handler's stacks and a watchdog, and keeps both out of its sight. */
#include <Zydis/Zydis.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <threads.h>

#include "daemon/agent/watch.h"
#include "libop/base/clock.h"

#define LEAST_WATCHDOG_NS (100 * NS_PER_MS)

enum { GUARD = 4096, SIGNAL_STACK = 256 << 10, WORK_STACK = 64 << 10, RESTORER = 0x04000000 };

// One mapping. The program's own handlers may run on the first stack, as on any alternate one.
struct thread_memory {
	char guard[GUARD], signal_stack[SIGNAL_STACK], work_stack[WORK_STACK];
	void *(*start)(void *);
	void *argument;
	struct watcher watcher;
};

struct kernel_action {
	void (*handler)(int, siginfo_t *, void *);
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

_Thread_local struct watcher *watcher;
static struct kernel_action libcs_action;
static pthread_key_t exit_key;
static bool is_watching;

static struct thread_memory *memory_of(const struct watcher *whose)
{
	return (struct thread_memory *)((char *)whose - offsetof(struct thread_memory, watcher));
}

/*
 * The watchdog needs no descriptor. It opens the events, so threads that hardly run never have any;
 * and opens them again after a program has closed all descriptors.
 */
static void dispatch(const siginfo_t *info, const ucontext_t *context)
{
	int saved = errno;
	if (info->si_code == SI_TIMER) {
		if (!watcher->has_ticked && !lane_header()->closed)
			events_open();
		watcher->has_ticked = false;
	} else if (lane_header()->closed) {
		events_close();
	} else if (info->si_fd == watcher->clock.fd) {
		watcher->has_ticked = true;
		watch_tick(context);
	} else if (info->si_code == POLL_HUP) {
		events_open();
	}
	for (size_t i = 0; info->si_code == POLL_IN && i < AGENT_WATCHES; i++)
		if (info->si_fd == watcher->watches[i].event.fd)
			watch_trap(&watcher->watches[i], context);
	errno = saved;
}

// The program's alternate stack may be small, so the work is done on another.
__attribute__((naked)) static void call_on_stack(__attribute__((unused)) const siginfo_t *info,
						 __attribute__((unused)) const void *context,
						 __attribute__((unused)) void *function,
						 __attribute__((unused)) void *top)
{
	__asm__("push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n"
		"mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"
		"mov %rcx, %rsp\ncall *%rdx\n"
		"leave\n.cfi_def_cfa %rsp, 8\nret");
}

static void on_signal(int number, siginfo_t *info, void *context)
{
	if (info->si_code == SI_TKILL && (uintptr_t)libcs_action.handler > (uintptr_t)SIG_IGN)
		libcs_action.handler(number, info, context);
	else if (watcher && (info->si_code > 0 || info->si_code == SI_TIMER))
		call_on_stack(info, context, dispatch, memory_of(watcher)->work_stack + WORK_STACK);
}

// libc installs its own handler when the first thread is made. That passes over our signals.
static void claim_signal(void)
{
	struct kernel_action present;
	syscall(SYS_rt_sigaction, OUR_SIGNAL, NULL, &present, sizeof(uint64_t));
	if (present.handler == on_signal)
		return;
	libcs_action = present;
	// libc's way back from a handler is the one that unwinders know; any action shows it.
	struct sigaction any;
	if (!present.restorer && sigaction(SIGWINCH, NULL, &any) == 0 &&
	    sigaction(SIGWINCH, &any, NULL) == 0)
		syscall(SYS_rt_sigaction, SIGWINCH, NULL, &present, sizeof(uint64_t));
	struct kernel_action ours = {on_signal, SA_SIGINFO | SA_ONSTACK | SA_RESTART | RESTORER,
				     present.restorer, UINT64_MAX};
	syscall(SYS_rt_sigaction, OUR_SIGNAL, &ours, NULL, sizeof(uint64_t));
}

void watch_notice_threads(void)
{
	extern char __libc_single_threaded __attribute__((weak));
	static _Atomic bool has_noticed;
	if (!is_watching || has_noticed || !&__libc_single_threaded || __libc_single_threaded)
		return;
	has_noticed = true;
	claim_signal();
}

static bool is_our_stack(const stack_t *stack)
{
	return watcher && stack->ss_sp == memory_of(watcher)->signal_stack;
}

// Signal frames stay off the program's stack, which may be nearly full, and whose bytes are
// watched.
static void fill_in_stack(void)
{
	stack_t present;
	if (watcher && syscall(SYS_sigaltstack, NULL, &present) == 0 &&
	    (present.ss_flags & SS_DISABLE))
		syscall(SYS_sigaltstack,
			&(stack_t){memory_of(watcher)->signal_stack, 0, SIGNAL_STACK}, NULL);
}

EXPORT int sigaltstack(const stack_t *stack, stack_t *old)
{
	int result = (int)syscall(SYS_sigaltstack, stack, old);
	if (result == 0 && old && is_our_stack(old))
		*old = (stack_t){.ss_flags = SS_DISABLE};
	if (result == 0 && stack)
		fill_in_stack();
	return result;
}

static void start_watchdog(void)
{
	struct sigevent how = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = OUR_SIGNAL};
	how._sigev_un._tid = gettid();
	watcher->random = monotonic_ns() * 0x9e3779b97f4a7c15;
	watcher->has_ticked = false;
	// It must not take a slow clock for one that has stopped.
	uint64_t interval_ns = MAX(LEAST_WATCHDOG_NS, 4 * lane_header()->watching.period_ns);
	watcher->has_watchdog =
		syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &how, &watcher->watchdog) == 0;
	if (watcher->has_watchdog)
		syscall(SYS_timer_settime, watcher->watchdog, 0,
			&(struct itimerspec){
				.it_interval = {interval_ns / NS_PER_S, interval_ns % NS_PER_S},
				.it_value.tv_nsec = NS_PER_MS},
			NULL);
}

static struct thread_memory *map_thread(void)
{
	void *memory = (void *)syscall(
		SYS_mmap, NULL, sizeof(struct thread_memory), PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1L, 0L);
	if (memory == MAP_FAILED)
		return NULL;
	mprotect(memory, GUARD, PROT_NONE);
	return memory;
}

static void begin_thread(struct thread_memory *memory)
{
	int saved = errno;
	watcher = &memory->watcher;
	pthread_setspecific(exit_key, memory);
	fill_in_stack();
	start_watchdog();
	errno = saved;
}

static void end_thread(void *memory)
{
	stack_t present;
	struct watcher *ending = watcher;
	int saved = errno;
	if (ending->has_watchdog)
		syscall(SYS_timer_delete, ending->watchdog);
	uint64_t blocked = UINT64_C(1) << (OUR_SIGNAL - 1), before;
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before, sizeof(blocked));
	events_close();
	syscall(SYS_sigaltstack, NULL, &present);
	bool is_free = !is_our_stack(&present) ||
		       syscall(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0;
	watcher = NULL;
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(before));
	if (is_free)
		syscall(SYS_munmap, memory, sizeof(struct thread_memory));
	errno = saved;
}

static void *run_thread(void *context)
{
	struct thread_memory *memory = context;
	claim_signal();
	begin_thread(memory);
	return memory->start(memory->argument);
}

EXPORT int pthread_create(pthread_t *created, const pthread_attr_t *attributes,
			  void *(*start)(void *), void *argument)
{
	static __typeof__(pthread_create) *_Atomic next;
	if (!next)
		next = dlsym(RTLD_NEXT, "pthread_create");
	struct thread_memory *memory = is_watching ? map_thread() : NULL;
	if (!memory)
		return next(created, attributes, start, argument);
	memory->start = start;
	memory->argument = argument;
	int failure = next(created, attributes, run_thread, memory);
	if (failure)
		syscall(SYS_munmap, memory, sizeof(*memory));
	claim_signal();
	return failure;
}

// libc's own goes round the function above.
EXPORT int thrd_create(thrd_t *created, thrd_start_t start, void *argument)
{
	int failure = pthread_create(created, NULL, (void *)start, argument);
	return !failure ? thrd_success : failure == ENOMEM ? thrd_nomem : thrd_error;
}

// The child has copies of the descriptors, but neither the events nor the watchdog.
static void in_child(void)
{
	int saved = errno;
	if (watcher) {
		events_close();
		start_watchdog();
	}
	errno = saved;
}

__attribute__((constructor)) static void start_watching(void)
{
	int saved = errno;
	thread.is_writing = true;
	// A program with a Zydis of its own has taken the place of ours.
	bool can_watch = lane_begin() && ZydisGetVersion() >> 32 == ZYDIS_VERSION >> 32;
	thread.is_writing = false;
	struct thread_memory *memory = can_watch ? map_thread() : NULL;
	is_watching = memory && pthread_key_create(&exit_key, end_thread) == 0;
	if (is_watching) {
		pthread_atfork(NULL, NULL, in_child);
		claim_signal();
		begin_thread(memory);
	}
	errno = saved;
}
