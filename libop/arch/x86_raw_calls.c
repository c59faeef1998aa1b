// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/raw_calls.h"

#include <emmintrin.h>
#include <linux/prctl.h>
#include <stdbool.h>
#include <sys/param.h>
#include <sys/syscall.h>

__asm__(".pushsection .text\n.globl arch_syscall\n.hidden arch_syscall\n"
	".type arch_syscall, @function\narch_syscall:\n.cfi_startproc\n"
	"mov %rdi, %rax\nmov %rsi, %rdi\nmov %rdx, %rsi\nmov %rcx, %rdx\n"
	"mov %r8, %r10\nmov %r9, %r8\nmov 8(%rsp), %r9\nsyscall\nret\n"
	".cfi_endproc\n.size arch_syscall, . - arch_syscall\n.popsection");

enum { MOV_EAX = 0xb8, MOV_EDI = 0xbf, MOV_TO_OPERAND = 0xc7, CALL = 0xe8, JUMP = 0xe9 };

enum {
	BEFORE = 48,  // bytes before a constant in which other arguments may be set
	REACH = 128,  // from a constant, or the start of a wrapper, to the system call
	WRAPPERS = 5, // Go has as many, one within the other,
	CALLEES = 2,  // and calls its scheduler first
	VECTOR = 16,
};

// The code around an offset, which is at bytes[BEFORE]. What is outside the segment reads as zeros.
struct window {

	uint8_t bytes[BEFORE + REACH + 4];
};

static void window_read(struct window *window, const struct code_reader *code, size_t offset)
{
	size_t before = MIN(offset, BEFORE), after = MIN(code->size - offset, REACH + 4);
	*window = (struct window){0};
	code->read(code->context, offset - before, window->bytes + BEFORE - before, before + after);
}

static int32_t int_at(const uint8_t *at)
{
	return (int32_t)(at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24);
}

// Where the number of a system call goes, and the first argument in C and in both of Go's ABIs.
static bool is_first_argument(const uint8_t *constant)
{
	return constant[-1] == MOV_EAX || constant[-1] == MOV_EDI ||
	       (constant[-2] == MOV_TO_OPERAND && (constant[-1] == 0xc0 || constant[-1] == 0xc7)) ||
	       (constant[-3] == MOV_TO_OPERAND && constant[-2] == 0x04);
}

// To any register, or to a variable on the stack.
static bool is_moved(const uint8_t *constant)
{
	return (constant[-1] & 0xf8) == MOV_EAX ||
	       (constant[-2] == MOV_TO_OPERAND && (constant[-1] & 0xf8) == 0xc0) ||
	       (constant[-3] == MOV_TO_OPERAND && (constant[-2] == 0x45 || constant[-2] == 0x04)) ||
	       (constant[-4] == MOV_TO_OPERAND && constant[-3] == 0x44);
}

static bool moves(const struct window *window, int32_t constant)
{
	for (size_t at = 4; at < BEFORE + REACH; at++)
		if (int_at(window->bytes + at) == constant && is_moved(window->bytes + at))
			return true;
	return false;
}

// Within a displacement, the same two bytes are followed by its sign; no instruction is like that.
static bool is_syscall(const uint8_t *at)
{
	return at[0] == 0x0f && at[1] == 0x05 && at[2] != 0 &&
	       (at[2] != 0xff || (at[3] & 0xf0) == 0xc0) && (at[3] != 0 || at[2] == 0xc3);
}

/*
 * Whether a system call follows, here or in the first functions that are called. Unless `also` is
 * 0, that constant must be moved on the way.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static bool leads_to_syscall(const struct code_reader *code, size_t offset, int wrappers,
			     int32_t also)
{
	struct window window;
	window_read(&window, code, offset);
	also = also && moves(&window, also) ? 0 : also;
	for (size_t i = 0, callees = 0; i < REACH; i++) {
		const uint8_t *at = window.bytes + BEFORE + i;
		if (is_syscall(at))
			return !also;
		size_t callee = offset + i + 5 + int_at(at + 1);
		if (wrappers && (*at == CALL || *at == JUMP) && callee < code->size &&
		    callees++ < CALLEES && leads_to_syscall(code, callee, wrappers - 1, also))
			return true;
	}
	return false;
}

// Whether the constant is moved somewhere in that chunk of the code, and a system call follows.
static bool chunk_calls(const struct code_reader *code, size_t offset, const uint8_t *chunk,
			size_t size, int32_t constant, int32_t also)
{
	const __m128i low = _mm_set1_epi8((char)constant),
		      high = _mm_set1_epi8((char)(constant >> 8));
	for (size_t at = 4; at + VECTOR + 4 <= size; at += VECTOR) {
		unsigned hits = _mm_movemask_epi8(_mm_and_si128(
			_mm_cmpeq_epi8(_mm_loadu_si128((const void *)(chunk + at)), low),
			_mm_cmpeq_epi8(_mm_loadu_si128((const void *)(chunk + at + 1)), high)));
		for (; hits; hits &= hits - 1) {
			const uint8_t *hit = chunk + at + __builtin_ctz(hits);
			if (int_at(hit) == constant && is_moved(hit) &&
			    leads_to_syscall(code, offset + (hit - chunk) + 4,
					     is_first_argument(hit) ? WRAPPERS : 0, also))
				return true;
		}
	}
	return false;
}

unsigned arch_find_raw_calls(const struct code_reader *code, uint8_t scratch[CODE_CHUNK])
{
	// Chunks overlap by what chunk_calls leaves out at their ends.
	enum { STEP = CODE_CHUNK - 2 * VECTOR };
	unsigned found = 0;
	bool has_prctl = false;
	for (size_t at = 0; at < code->size; at += STEP) {
		size_t size =
			code->read(code->context, at, scratch, MIN(code->size - at, CODE_CHUNK));
		found |= chunk_calls(code, at, scratch, size, SYS_seccomp, 0) ? RAW_SECCOMP : 0;
		found |= chunk_calls(code, at, scratch, size, SYS_sigaltstack, 0) ? RAW_SIGALTSTACK
										  : 0;
		has_prctl |= chunk_calls(code, at, scratch, size, SYS_prctl, 0);
	}
	// prctl has harmless uses, and its option may be set by a caller of the code that was
	// found.
	for (size_t at = 0; has_prctl && !(found & RAW_SECCOMP) && at < code->size; at += STEP) {
		size_t size =
			code->read(code->context, at, scratch, MIN(code->size - at, CODE_CHUNK));
		if (chunk_calls(code, at, scratch, size, SYS_prctl, PR_SET_SECCOMP) ||
		    chunk_calls(code, at, scratch, size, PR_SET_SECCOMP, SYS_prctl))
			found |= RAW_SECCOMP;
	}
	return found;
}
