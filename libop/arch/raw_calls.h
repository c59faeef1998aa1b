// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * System calls that do not go through libc: making one, and finding those in a program's code that
 * the agent must know of beforehand. The search goes by byte patterns, since it has to get through
 * a large library in milliseconds. It finds a call whose number is a constant in the calling code.
 * Nothing here allocates.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

// As syscall(2), but it returns a negated errno and leaves errno alone.
long arch_syscall(long number, ...);

enum raw_call { RAW_SECCOMP = 1, RAW_SIGALTSTACK = 2 };

// One executable segment.
struct code_reader {
	size_t size;
	// Returns how many bytes it has read. It is never asked for more than CODE_CHUNK.
	size_t (*read)(const void *context, size_t offset, void *to, size_t size);
	const void *context;
};

enum { CODE_CHUNK = 32 << 10 };

// Returns a set of enum raw_call.
unsigned arch_find_raw_calls(const struct code_reader *code, uint8_t scratch[CODE_CHUNK]);
