// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The signals of faults, when they are sent with kill. Valgrind leaves them unblocked, so they can
 * interrupt it where it is not ready for them. They are blocked there, and wait as others do.
 */
#include "daemon/tracer/tracer.h"

// How Valgrind names the caller that gives up its lock for a system call that may block.
#define BLOCKING_CALL "VG_(client_syscall)[async]"

static const vki_sigset_t all_but_faults = {
	{~(SIGNAL_BIT(VKI_SIGSEGV) | SIGNAL_BIT(VKI_SIGBUS) | SIGNAL_BIT(VKI_SIGFPE) |
	   SIGNAL_BIT(VKI_SIGILL) | SIGNAL_BIT(VKI_SIGTRAP) | SIGNAL_BIT(VKI_SIGSTOP) |
	   SIGNAL_BIT(VKI_SIGKILL))}};

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
Int __real_vgPlain_sigprocmask(Int how, const vki_sigset_t *set, vki_sigset_t *old);
Int __wrap_vgPlain_sigprocmask(Int how, const vki_sigset_t *set, vki_sigset_t *old);
void __real_vgPlain_release_BigLock(ThreadId tid, Int state, const HChar *who);
void __wrap_vgPlain_release_BigLock(ThreadId tid, Int state, const HChar *who);
void __real_vgPlain_acquire_BigLock(ThreadId tid, const HChar *who);
void __wrap_vgPlain_acquire_BigLock(ThreadId tid, const HChar *who);

// It would abort on a SIGSYS that came while the program's code runs.
Int __wrap_vgPlain_sigprocmask(Int how, const vki_sigset_t *set, vki_sigset_t *old)
{
	Bool is_valgrinds = how == VKI_SIG_SETMASK && set && !exec_is_certain &&
			    (set->sig[0] | SIGNAL_BIT(VKI_SIGSYS)) == all_but_faults.sig[0];
	return __real_vgPlain_sigprocmask(how, is_valgrinds ? &all_but_faults : set, old);
}

// Just before or after a system call, its handler would wait for a lock that the thread holds.
void __wrap_vgPlain_release_BigLock(ThreadId tid, Int state, const HChar *who)
{
	if (VG_(strcmp)(who, BLOCKING_CALL) == 0)
		__real_vgPlain_sigprocmask(VKI_SIG_SETMASK, &(vki_sigset_t){{~0UL}}, NULL);
	__real_vgPlain_release_BigLock(tid, state, who);
}

void __wrap_vgPlain_acquire_BigLock(ThreadId tid, const HChar *who)
{
	__real_vgPlain_acquire_BigLock(tid, who);
	if (VG_(strcmp)(who, BLOCKING_CALL) == 0)
		__real_vgPlain_sigprocmask(VKI_SIG_SETMASK, &all_but_faults, NULL);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
