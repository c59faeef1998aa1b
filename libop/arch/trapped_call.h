// SPDX-License-Identifier: GPL-2.0-or-later
/* A system call that seccomp has trapped, as the handler of SIGSYS finds it. */
#pragma once

#include <ucontext.h>

// `index` counts from 0.
static inline long arch_syscall_argument(const ucontext_t *context, int index)
{
	static const int registers[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9};
	return context->uc_mcontext.gregs[registers[index]];
}

// A failure is the negative errno.
static inline void arch_set_syscall_result(ucontext_t *context, long result)
{
	context->uc_mcontext.gregs[REG_RAX] = result;
}
