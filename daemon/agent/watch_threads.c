// SPDX-License-Identifier: GPL-2.0-or-later
/* Gives each thread its events and its stacks for signals, and takes the signals of those events.
 */
#include <Zydis/Zydis.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "daemon/agent/next.h"
#include "daemon/agent/watch.h"
#include "libop/arch/signal_frame.h"
#include "libop/base/clock.h"

enum { SIGNAL_STACK = 256 << 10, WORK_STACK = 64 << 10, RESTORER = 0x04000000 };

// One mapping. The kernel builds signal frames on the first stack.
struct thread_memory {
	char guard[PAGE], signal_stack[SIGNAL_STACK], work_stack[WORK_STACK];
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

THREAD_LOCAL struct watcher *watcher;
static struct kernel_action libcs_action;
static pthread_key_t exit_key;
static bool is_watching;

static struct thread_memory *memory_of(const struct watcher *whose)
{
	return (struct thread_memory *)((char *)whose - offsetof(struct thread_memory, watcher));
}

static void take_event(const siginfo_t *info, const ucontext_t *context)
{
	struct agent_post *post = watcher->post;
	if (info->si_fd == post->clock_fd)
		return watch_tick(context);
	for (size_t i = 0; i < AGENT_WATCHES; i++) {
		if (info->si_fd != post->watch_fds[i])
			continue;
		post->traps[i]++;
		if (info->si_code == POLL_IN)
			return watch_trap(&watcher->watches[i], context);
		watcher->watches[i].state = WATCH_FREE;
		watchpoint_stop(&watcher->watches[i]);
		post->ran_out |= 1 << i;
		events_ask(true);
	}
}

static void dispatch(const siginfo_t *info, const ucontext_t *context)
{
	if (!calls_begin())
		return;
	if (is_recording() && watcher->post && !header->closed)
		take_event(info, context);
	calls_end();
}

// A stack that the program has set without libc may be small, so the work is done on another.
__attribute__((naked)) static void call_on_stack(__attribute__((unused)) const siginfo_t *info,
						 __attribute__((unused)) const void *context,
						 __attribute__((unused)) void *function,
						 __attribute__((unused)) void *top)
{
	ARCH_CALL_ON_STACK();
}

static void on_signal(int number, siginfo_t *info, void *context)
{
	if (info->si_code == SI_TKILL && (uintptr_t)libcs_action.handler > (uintptr_t)SIG_IGN)
		libcs_action.handler(number, info, context);
	else if (watcher && info->si_code > 0)
		call_on_stack(info, context, dispatch, memory_of(watcher)->work_stack + WORK_STACK);
}

// libc installs its own handler when the first thread is made. That passes over our signals.
static void claim_signal(void)
{
	struct kernel_action present;
	arch_syscall(SYS_rt_sigaction, AGENT_SIGNAL, NULL, &present, sizeof(uint64_t));
	if (present.handler == on_signal)
		return;
	libcs_action = present;
	// libc's way back from a handler is the one that unwinders know; any action shows it.
	struct sigaction any;
	__typeof__(sigaction) *libcs = (void *)next[NEXT_sigaction];
	if (!present.restorer && libcs(SIGWINCH, NULL, &any) == 0 &&
	    libcs(SIGWINCH, &any, NULL) == 0)
		arch_syscall(SYS_rt_sigaction, SIGWINCH, NULL, &present, sizeof(uint64_t));
	struct kernel_action ours = {on_signal, SA_SIGINFO | SA_ONSTACK | SA_RESTART | RESTORER,
				     present.restorer, UINT64_MAX};
	arch_syscall(SYS_rt_sigaction, AGENT_SIGNAL, &ours, NULL, sizeof(uint64_t));
	// A tick that was passed over has left the clock stopped.
	if (watcher && watcher->post) {
		watch_begin();
		events_ask(false);
	}
}

static void claim_signal_if_allowed(void)
{
	if (!is_recording() || !calls_begin())
		return;
	claim_signal();
	calls_end();
}

void watch_notice_threads(void)
{
	extern char __libc_single_threaded __attribute__((weak));
	static _Atomic bool has_noticed;
	if (!is_watching || has_noticed || !&__libc_single_threaded || __libc_single_threaded)
		return;
	has_noticed = true;
	claim_signal_if_allowed();
}

static struct thread_memory *map_thread(void)
{
	struct thread_memory *memory =
		memory_fits(sizeof(*memory), memory_limit()) ? memory_map(sizeof(*memory)) : NULL;
	if (!memory) {
		header->watching.unserved++;
		return NULL;
	}
	process->mapped += sizeof(*memory);
	arch_syscall(SYS_mprotect, memory, (long)PAGE, (long)PROT_NONE);
	return memory;
}

static void unmap_thread(struct thread_memory *memory)
{
	arch_syscall(SYS_munmap, memory, sizeof(*memory));
	if (is_recording())
		process->mapped -= sizeof(*memory);
}

static void begin_events(void)
{
	watcher->random = monotonic_ns() * 0x9e3779b97f4a7c15;
	if (!events_open())
		header->watching.unserved++;
}

static void begin_thread(struct thread_memory *memory)
{
	if (!calls_begin())
		return;
	if (is_recording()) {
		claim_signal();
		watcher = &memory->watcher;
		pthread_setspecific(exit_key, memory);
		signal_stack_begin(memory->signal_stack, SIGNAL_STACK);
		begin_events();
	} else {
		unmap_thread(memory);
	}
	calls_end();
}

// A signal may still come until operf has closed the events, and is passed over.
static void end_thread(void *memory)
{
	if (!calls_begin())
		return;
	events_close();
	watcher = NULL;
	atomic_signal_fence(memory_order_seq_cst);
	if (signal_stack_end())
		unmap_thread(memory);
	calls_end();
}

static void *run_thread(void *context)
{
	struct thread_memory *memory = context;
	void *(*start)(void *) = memory->start, *argument = memory->argument;
	begin_thread(memory);
	return start(argument);
}

void *watch_before_thread(void *(**start)(void *), void **argument)
{
	if (!is_watching || !calls_begin())
		return NULL;
	struct thread_memory *memory = is_recording() ? map_thread() : NULL;
	calls_end();
	if (memory) {
		memory->start = *start;
		memory->argument = *argument;
		*start = run_thread;
		*argument = memory;
	}
	return memory;
}

void watch_after_thread(void *prepared, bool was_created)
{
	if (is_watching)
		claim_signal_if_allowed();
	if (!prepared || was_created || !calls_begin())
		return;
	unmap_thread(prepared);
	calls_end();
}

// The child has the stacks of the thread that forked, but its events are not inherited.
static void in_child(void)
{
	if (!watcher)
		return;
	watcher->post = NULL;
	if (!agent_join() || !calls_begin())
		return;
	process->mapped += sizeof(struct thread_memory);
	begin_events();
	calls_end();
}

static enum coverage cause_not_to_watch(void)
{
	struct rlimit signals = {0};
	arch_syscall(SYS_prlimit64, 0, RLIMIT_SIGPENDING, NULL, &signals);
	return was_traced()				  ? COVERAGE_DEBUGGED
	       : signals.rlim_cur < LEAST_PENDING_SIGNALS ? COVERAGE_SIGNAL_LIMIT
							  : COVERAGE_WHOLE;
}

void watch_start(void)
{
	// A program with a Zydis of its own has taken the place of ours.
	if (!is_recording() || ZydisGetVersion() >> 32 != ZYDIS_VERSION >> 32 || !calls_begin())
		return;
	enum coverage cause = cause_not_to_watch();
	struct thread_memory *memory = cause == COVERAGE_WHOLE ? map_thread() : NULL;
	is_watching = memory && pthread_key_create(&exit_key, end_thread) == 0;
	if (is_watching) {
		pthread_atfork(NULL, NULL, in_child);
		signals_catch_overflow();
		begin_thread(memory);
	}
	calls_end();
	if (cause != COVERAGE_WHOLE)
		agent_step_aside(cause);
}
