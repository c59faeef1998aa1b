// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Job control. Valgrind catches SIGTSTP, SIGTTIN and SIGTTOU, and ignores them where their default
 * is to stop the program. So for as long as that is the program's action, the kernel has it too,
 * and stops a thread that waits in a system call. While the program's code runs, Valgrind blocks
 * all signals and polls for them; one of these that it finds is handed back to the kernel.
 */
#include "daemon/tracer/tracer.h"

extern SysRes VG_(do_sys_sigaction)(Int number, const vki_sigaction_toK_t *action,
				    vki_sigaction_fromK_t *old);

// For each of the three: whether the kernel has its default, and Valgrind's action if so.
static struct stop_signal {
	Bool is_default;
	vki_sigaction_toK_t displaced;
} stop_signals[VKI_SIGTTOU + 1];

static Bool is_stop_signal(UWord number)
{
	return number >= VKI_SIGTSTP && number <= VKI_SIGTTOU;
}

static void give_to_kernel_if_default(Int number)
{
	struct stop_signal *stop = &stop_signals[number];
	vki_sigaction_fromK_t action = {0};
	VG_(do_sys_sigaction)(number, NULL, &action);
	stop->is_default = action.ksa_handler == VKI_SIG_DFL;
	if (stop->is_default)
		system_call(__NR_rt_sigaction, number, (Long)&action, (Long)&stop->displaced,
			    sizeof(vki_sigset_t));
}

void stops_begin_program(void)
{
	for (Int number = VKI_SIGTSTP; is_stop_signal(number); number++)
		give_to_kernel_if_default(number);
}

// Valgrind checks that the kernel still has its action.
void stops_before_system_call(UInt number, const UWord *arguments)
{
	if (number == __NR_rt_sigaction && is_stop_signal(arguments[0]) &&
	    stop_signals[arguments[0]].is_default)
		system_call(__NR_rt_sigaction, (Long)arguments[0],
			    (Long)&stop_signals[arguments[0]].displaced, 0, sizeof(vki_sigset_t));
}

void stops_after_system_call(UInt number, const UWord *arguments)
{
	if (number == __NR_rt_sigaction && is_stop_signal(arguments[0]))
		give_to_kernel_if_default((Int)arguments[0]);
}

static void stop_by(Int number)
{
	vki_sigset_t set = {{SIGNAL_BIT(number)}}, before;
	system_call(__NR_tkill, system_call(__NR_gettid, 0, 0, 0, 0), number, 0, 0);
	system_call(__NR_rt_sigprocmask, VKI_SIG_UNBLOCK, (Long)&set, (Long)&before, sizeof(set));
	system_call(__NR_rt_sigprocmask, VKI_SIG_SETMASK, (Long)&before, 0, sizeof(set));
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
Int __real_vgPlain_sigtimedwait_zero(const vki_sigset_t *set, vki_siginfo_t *info);
Int __wrap_vgPlain_sigtimedwait_zero(const vki_sigset_t *set, vki_siginfo_t *info);
Int __wrap_vgPlain_sigtimedwait_zero(const vki_sigset_t *set, vki_siginfo_t *info)
{
	// Before an exec, Valgrind would throw away the signals that the next program is to get.
	if (exec_is_certain)
		return 0;
	Int number = __real_vgPlain_sigtimedwait_zero(set, info);
	if (!is_stop_signal(number) || !stop_signals[number].is_default)
		return number;
	stop_by(number);
	return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
