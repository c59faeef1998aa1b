// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/guard.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unwind.h>

#include "libop/base/clock.h"

#define TICK_NS (20 * NS_PER_MS)
// Other threads may add this much to the process's peak meanwhile, with a backlog of records.
#define OTHERS_BYTES (UINT64_C(512) << 20)

enum {
	HANDLER_STACK_BYTES = 128 << 10,
	// A fault's signal, because every thread leaves those unblocked and none waits for them.
	TICK_SIGNAL = SIGFPE,
};

// Signal handlers belong to the process, and so does this.
static struct sigaction earlier_actions[NSIG];
static pthread_key_t thread_key;
static bool is_disabled;

static _Thread_local struct guarded_thread {
	struct guard_scope *volatile scope;
	void *handler_stack;
	timer_t timer;
	bool is_prepared, has_timer;
	volatile bool is_ticking;
} self __attribute__((tls_model("initial-exec")));

const char *parse_failure_cause(enum parse_failure failure)
{
	static const char *const causes[PARSE_FAILURES] = {
		[PARSE_CRASHED] = "it is malformed, and crashed the parser",
		[PARSE_CUT_SHORT] = "it was cut short while it was being read",
		[PARSE_TOO_SLOW] = "it is malformed, or takes too long to parse",
		[PARSE_TOO_LARGE] = "it is malformed, or takes too much memory to parse",
	};
	return causes[failure];
}

bool guard_owns_process(void)
{
	extern const ElfW(Ehdr)
		__ehdr_start; // of the executable or library that we are linked into
	return (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff == getauxval(AT_PHDR);
}

static _Unwind_Reason_Code find_allocator(struct _Unwind_Context *frame, void *found)
{
	const void *const allocators[] = {malloc, calloc, realloc, free, posix_memalign};
	for (size_t i = 0; i < ARRAY_SIZE(allocators); i++)
		if (_Unwind_GetRegionStart(frame) == (uintptr_t)allocators[i])
			*(int *)found = -1;
	// The allocator calls nothing deep, so the innermost frames tell.
	return *(int *)found < 0 || ++*(int *)found > 16 ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// Whether the interrupted code may hold the allocator's lock.
static bool is_allocating(void)
{
	int depth = 0;
	_Unwind_Backtrace(find_allocator, &depth);
	return depth < 0;
}

static void set_ticking(bool is_ticking)
{
	struct timespec tick = {.tv_nsec = is_ticking ? TICK_NS : 0};
	self.is_ticking = is_ticking;
	timer_settime(self.timer, 0, &(struct itimerspec){tick, tick}, NULL);
}

// Page faults are the thread's own but miss huge pages; the peak has those, and other threads'.
static uint64_t measure_growth(struct guard_scope *scope)
{
	struct rusage usage;
	getrusage(RUSAGE_THREAD, &usage);
	if (!scope->spent_ns) {
		scope->first_faults = usage.ru_minflt;
		scope->first_peak_kib = usage.ru_maxrss;
	}
	uint64_t peak = (usage.ru_maxrss - scope->first_peak_kib) << 10;
	return MAX((usage.ru_minflt - scope->first_faults) << 12, peak - MIN(peak, OTHERS_BYTES));
}

/*
 * Scopes are many and brief, so the timer runs on between them, and stops when a tick falls outside
 * one. A scope that is hit pays for the whole tick, which is right on average.
 */
static void take_tick(struct guard_scope *scope, int overrun)
{
	if (!scope || !scope->guard->most_ns)
		return set_ticking(false);
	struct guard *guard = scope->guard;
	uint64_t grown_bytes = measure_growth(scope);
	scope->spent_ns += (1 + overrun) * TICK_NS;
	account_spend(guard->account, (1 + overrun) * TICK_NS);
	if (grown_bytes > guard->most_bytes)
		guard->failure = PARSE_TOO_LARGE;
	else if (scope->spent_ns > guard->most_ns)
		guard->failure = PARSE_TOO_SLOW;
	if (!guard->failure || is_allocating())
		return;
	account_hold(guard->account, (int64_t)grown_bytes, 0);
	siglongjmp(scope->start, 1);
}

static void pass_on(int number, siginfo_t *info, void *context)
{
	const struct sigaction *earlier = &earlier_actions[number];
	if (earlier->sa_flags & SA_SIGINFO) {
		earlier->sa_sigaction(number, info, context);
	} else if (earlier->sa_handler != SIG_DFL && earlier->sa_handler != SIG_IGN) {
		earlier->sa_handler(number);
	} else if (earlier->sa_handler == SIG_DFL || info->si_code > 0) {
		signal(number, SIG_DFL);
		if (info->si_code <= 0) // otherwise the instruction faults again
			raise(number);
	}
}

static void take_signal(int number, siginfo_t *info, void *context)
{
	static _Thread_local volatile bool is_looking __attribute__((tls_model("initial-exec")));
	struct guard_scope *scope = self.scope;
	int saved = errno;
	bool is_own = info->si_code > 0 || (info->si_code == SI_TKILL && info->si_pid == getpid());
	if (info->si_code == SI_TIMER && info->si_ptr == &self) {
		take_tick(scope, info->si_overrun);
	} else if (scope && is_own) {
		// After a wild jump or on a smashed stack, looking at the frames faults in turn.
		bool was_looking = is_looking;
		is_looking = true;
		bool can_leave = was_looking || !is_allocating();
		is_looking = false;
		scope->guard->failure = number == SIGBUS ? PARSE_CUT_SHORT : PARSE_CRASHED;
		if (can_leave)
			siglongjmp(scope->start, 1);
		pass_on(number, info, context);
	} else {
		pass_on(number, info, context);
	}
	errno = saved;
}

static void release_thread(void *unused)
{
	(void)unused;
	if (self.has_timer)
		timer_delete(self.timer);
	if (self.handler_stack)
		sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	free(self.handler_stack);
	self = (struct guarded_thread){0};
}

// A forked child has no timers.
static void forget_timer(void)
{
	self.has_timer = self.is_ticking = false;
}

static void prepare_process(void)
{
	static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
	// The handler blocks nothing, so a jump out of it has no mask to restore.
	struct sigaction action = {.sa_sigaction = take_signal,
				   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART};
	pthread_key_create(&thread_key, release_thread);
	pthread_atfork(NULL, NULL, forget_timer);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigaction(faults[i], &action, &earlier_actions[faults[i]]);
}

static void prepare_thread(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, prepare_process);
	pthread_setspecific(thread_key, &self);
	self.is_prepared = true;
	stack_t stack;
	if (sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & SS_DISABLE)) {
		self.handler_stack = xmalloc(HANDLER_STACK_BYTES);
		sigaltstack(&(stack_t){.ss_sp = self.handler_stack, .ss_size = HANDLER_STACK_BYTES},
			    NULL);
	}
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
				 .sigev_signo = TICK_SIGNAL,
				 .sigev_value.sival_ptr = &self,
				 ._sigev_un._tid = gettid()};
	self.has_timer = guard_owns_process() &&
			 timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &self.timer) == 0;
}

void guard_enter(struct guard_scope *scope)
{
	scope->outer = self.scope;
	scope->spent_ns = 0;
	if (is_disabled)
		return;
	if (!self.is_prepared)
		prepare_thread();
	atomic_signal_fence(memory_order_seq_cst); // for take_signal
	self.scope = scope;
	if (!self.is_ticking && self.has_timer && scope->guard->most_ns)
		set_ticking(true);
}

void guard_leave(const struct guard_scope *scope)
{
	self.scope = scope->outer;
}

void guard_disable(void)
{
	is_disabled = true;
}
