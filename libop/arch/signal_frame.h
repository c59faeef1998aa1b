// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The frame that the kernel builds for a signal handler, and moving it to another stack. From the
 * bottom up it has the return address, the context, the siginfo and the saved vector registers
 * (struct rt_sigframe, in Linux's arch/x86/include/asm/sigframe.h).
 */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <ucontext.h>

enum { ARCH_RED_ZONE = 128 };

static inline uintptr_t arch_interrupted_sp(const ucontext_t *context)
{
	return context->uc_mcontext.gregs[REG_RSP];
}

// Copies the frame to just below `top`, and returns the context in the copy.
static inline ucontext_t *arch_move_signal_frame(const ucontext_t *context, uintptr_t top)
{
	enum { LEGACY_SIZE = 512, SOFTWARE_BYTES = 464, ALIGNMENT = 64 };
	const char *from = (const char *)context - 8,
		   *vectors = (const char *)context->uc_mcontext.fpregs;
	const struct _fpx_sw_bytes *layout = (const void *)(vectors + SOFTWARE_BYTES);
	size_t size = layout->magic1 == FP_XSTATE_MAGIC1 ? layout->extended_size : LEGACY_SIZE;
	char *new_vectors = (char *)((top - size) & -(uintptr_t)ALIGNMENT),
	     *to = new_vectors - (vectors - from);
	ucontext_t *moved = (void *)(to + 8);
	size += vectors - from;
	// Not memcpy, which a sanitizer in the program would check.
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
	moved->uc_mcontext.fpregs = (fpregset_t)new_vectors;
	return moved;
}

// If the signal came before the first instruction of that handler: the handler's context, or NULL.
static inline ucontext_t *arch_unstarted_handler(const ucontext_t *context, const void *handler)
{
	const greg_t *saved = context->uc_mcontext.gregs;
	return saved[REG_RIP] == (greg_t)handler && saved[REG_RDX] == saved[REG_RSP] + 8
		       ? (void *)saved[REG_RDX]
		       : NULL;
}

// Has that handler start with a frame that was moved.
static inline void arch_redirect_handler(ucontext_t *context, const ucontext_t *moved)
{
	greg_t *saved = context->uc_mcontext.gregs, distance = (greg_t)moved - saved[REG_RDX];
	saved[REG_RSP] += distance;
	saved[REG_RSI] += distance;
	saved[REG_RDX] += distance;
}

/*
 * The body of a naked handler. It calls `place` with its context; that returns the context, moved
 * or not. Then it jumps to `handler` as if the kernel had built the frame there.
 */
#define ARCH_PLACE_FRAME_AND_JUMP(place, handler)                                        \
	__asm__("sub %rdx, %rsi\npush %rsi\n.cfi_adjust_cfa_offset 8\n"                  \
		"push %rdi\npush %rdi\n.cfi_adjust_cfa_offset 16\n"                      \
		"mov %rdx, %rdi\ncall " #place "\n"                                      \
		"mov (%rsp), %rdi\nmov 16(%rsp), %rsi\nmov %rax, %rdx\nadd %rax, %rsi\n" \
		"lea -8(%rax), %rsp\n.cfi_def_cfa_offset 8\njmp " #handler)

/*
 * The body of a naked function(first, second, callee, top): calls callee(first, second) on that
 * stack. It turns alignment checking off, which a handler inherits from the code it interrupts.
 */
#define ARCH_CALL_ON_STACK()                                                 \
	__asm__("push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n" \
		"mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"               \
		"pushf\nandl $~0x40000, (%rsp)\npopf\n"                      \
		"mov %rcx, %rsp\ncall *%rdx\n"                               \
		"leave\n.cfi_def_cfa %rsp, 8\nret")
