// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Keeps the agent's signals out of the program's sight. Their frames must go on no stack of the
 * program's, which may be tiny or nearly full, so a thread's alternate stack is always ours, and
 * the program's is only noted here. The kernel then puts the frames for the program's SA_ONSTACK
 * handlers on ours too; each is moved to where it would have been before that handler runs.
 */
#include <dlfcn.h>

#include "daemon/agent/next.h"
#include "daemon/agent/watch.h"
#include "libop/arch/signal_frame.h"

// The kernel's MINSIGSTKSZ and SS_AUTODISARM; glibc has another value for one, and lacks the other.
enum { LEAST_STACK = 2048, AUTODISARM = INT32_MIN };

typedef void (*handler_fn)(int, siginfo_t *, void *);

static const stack_t no_stack = {.ss_flags = SS_DISABLE};
static THREAD_LOCAL stack_t ours, programs; // the first has size 0 unless it is in place
static _Atomic handler_fn handlers[NSIG];   // the program's, where the kernel has on_stack
static bool catches_overflow;

static bool holds(const stack_t *stack, uintptr_t sp)
{
	return sp - (uintptr_t)stack->ss_sp - 1 < stack->ss_size;
}

// As the kernel's on_sig_stack.
static bool is_on_programs(uintptr_t sp)
{
	return !(programs.ss_flags & AUTODISARM) && holds(&programs, sp);
}

// Frames cannot be moved in such a program, so a stack of its own has to be the real one.
static bool must_be_real(const stack_t *stack)
{
	return has_raw_sigaltstack && stack && !(stack->ss_flags & SS_DISABLE);
}

void signal_stack_begin(void *start, size_t size)
{
	stack_t wanted = {start, 0, size};
	if (arch_syscall(SYS_sigaltstack, NULL, &programs) == 0 && !must_be_real(&programs) &&
	    arch_syscall(SYS_sigaltstack, &wanted, NULL) == 0)
		ours = wanted;
}

// The program may have replaced it without libc.
static bool is_in_place(void)
{
	stack_t present;
	if (ours.ss_size && arch_syscall(SYS_sigaltstack, NULL, &present) == 0 &&
	    present.ss_sp != ours.ss_sp)
		ours.ss_size = 0;
	return ours.ss_size;
}

bool signal_stack_end(void)
{
	if (is_in_place() && arch_syscall(SYS_sigaltstack, &programs, NULL) < 0)
		return false;
	ours.ss_size = 0;
	return true;
}

// As the kernel's do_sigaltstack. Its one system call is the one that the program means to make.
long signal_stack_change(const stack_t *stack, stack_t *old)
{
	if (!is_in_place() || (must_be_real(stack) && signal_stack_end()))
		return arch_syscall(SYS_sigaltstack, stack, old);
	stack_t before = programs;
	bool is_on_it = is_on_programs((uintptr_t)__builtin_frame_address(0));
	before.ss_flags |= is_on_it ? SS_ONSTACK : 0;
	if (stack) {
		int mode = stack->ss_flags & ~AUTODISARM;
		if (is_on_it)
			return -EPERM;
		if (mode && mode != SS_DISABLE && mode != SS_ONSTACK)
			return -EINVAL;
		if (mode != SS_DISABLE && stack->ss_size < LEAST_STACK)
			return -ENOMEM;
		programs = mode == SS_DISABLE
				   ? (stack_t){.ss_flags = stack->ss_flags}
				   : (stack_t){stack->ss_sp, stack->ss_flags & AUTODISARM,
					       stack->ss_size};
	}
	if (old)
		*old = before;
	return 0;
}

EXPORT int sigaltstack(const stack_t *stack, stack_t *old)
{
	return (int)with_errno(signal_stack_change(stack, old));
}

static void on_stack(int number, siginfo_t *info, void *context);

// As the kernel's get_sigframe. Go takes our stack for its own, and needs its frames there.
static __attribute__((used)) ucontext_t *
place_frame(ucontext_t *context) // NOLINT(misc-no-recursion)
{
	if (!holds(&ours, (uintptr_t)context) || has_raw_sigaltstack)
		return context;
	// Of signals that come together, the last one's handler runs first.
	ucontext_t *earlier = arch_unstarted_handler(context, on_stack);
	if (earlier)
		arch_redirect_handler(context, place_frame(earlier));
	uintptr_t sp = arch_interrupted_sp(context) - ARCH_RED_ZONE;
	if (holds(&ours, sp))
		return context;
	return arch_move_signal_frame(context,
				      programs.ss_size && !holds(&programs, sp)
					      ? (uintptr_t)programs.ss_sp + programs.ss_size
					      : sp);
}

// The context has the alternate stack that is put back when the handler returns.
static __attribute__((used)) void run_handler(int number, siginfo_t *info, ucontext_t *context)
{
	if (!ours.ss_size || context->uc_stack.ss_sp != ours.ss_sp || has_raw_sigaltstack)
		return handlers[number](number, info, context);
	context->uc_stack = programs;
	if (programs.ss_flags & AUTODISARM)
		programs = no_stack;
	handlers[number](number, info, context);
	// It may have switched contexts, and come back in another thread.
	__asm__ volatile("" ::: "memory");
	if (ours.ss_size) {
		programs = context->uc_stack;
		context->uc_stack = ours;
	}
}

__attribute__((naked)) static void on_stack(__attribute__((unused)) int number,
					    __attribute__((unused)) siginfo_t *info,
					    __attribute__((unused)) void *context)
{
	ARCH_PLACE_FRAME_AND_JUMP(place_frame, run_handler);
}

/*
 * When the user's queue of signals is full, the kernel sends SIGIO in place of one of ours, which
 * by default would end the program. So this handler stands in for the default.
 */
static void on_overflow(int number, siginfo_t *info, void *unused)
{
	(void)unused;
	if (info->si_code == SI_KERNEL)
		return agent_step_aside(COVERAGE_SIGNAL_LIMIT);
	next_call(NEXT_signal, (uintptr_t[6]){number, (uintptr_t)SIG_DFL});
	raise(number);
}

static int set_action(int number, const struct sigaction *action, struct sigaction *old)
{
	// A sanitizer calls this before it can allocate, which looking up all the functions does.
	__typeof__(sigaction) *set =
		resolved ? (void *)next[NEXT_sigaction] : dlsym(RTLD_NEXT, "sigaction");
	return set(number, action, old);
}

// The program's action for SIGIO, while on_overflow stands in for it.
static struct sigaction default_for_io;

static void stand_in_for_default(int number)
{
	struct sigaction present;
	if (number != SIGIO || !catches_overflow || !is_recording() ||
	    set_action(SIGIO, NULL, &present) < 0 || present.sa_handler != SIG_DFL)
		return;
	default_for_io = present;
	set_action(SIGIO,
		   &(struct sigaction){.sa_sigaction = on_overflow,
				       .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART},
		   NULL);
}

void signals_catch_overflow(void)
{
	catches_overflow = true;
	stand_in_for_default(SIGIO);
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	if (number <= 0 || number >= NSIG)
		return set_action(number, action, old);
	handler_fn before = handlers[number];
	struct sigaction ours_first;
	if (action && (action->sa_flags & SA_ONSTACK) &&
	    (uintptr_t)action->sa_handler > (uintptr_t)SIG_IGN &&
	    action->sa_sigaction != on_stack) {
		handlers[number] = action->sa_sigaction;
		ours_first = *action;
		ours_first.sa_sigaction = on_stack;
		action = &ours_first;
	}
	if (set_action(number, action, old) < 0)
		return -1;
	if (old && old->sa_sigaction == on_stack)
		old->sa_sigaction = before;
	else if (old && old->sa_sigaction == on_overflow)
		*old = default_for_io;
	if (action)
		stand_in_for_default(number);
	return 0;
}

// These never set SA_ONSTACK, but return the handler that was there.
static void *set_handler(enum next id, int number, uintptr_t handler)
{
	void *old = next_call(id, (uintptr_t[6]){number, handler});
	stand_in_for_default(number);
	return old == on_stack	    ? (void *)handlers[number]
	       : old == on_overflow ? (void *)SIG_DFL
				    : old;
}

#define DEFINE_SETTER(name, next_name)                                          \
	EXPORT void *hook_##name(int number, uintptr_t handler) __asm__(#name); \
	void *hook_##name(int number, uintptr_t handler)                        \
	{                                                                       \
		return set_handler(NEXT_##next_name, number, handler);          \
	}

DEFINE_SETTER(signal, signal)
DEFINE_SETTER(bsd_signal, signal)
DEFINE_SETTER(sysv_signal, sysv_signal)
DEFINE_SETTER(__sysv_signal, sysv_signal)
DEFINE_SETTER(sigset, sigset)
