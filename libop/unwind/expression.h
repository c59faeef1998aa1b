// SPDX-License-Identifier: GPL-2.0-or-later
/* The DWARF expressions that CFI uses, evaluated on a sample's registers and stack. */
#pragma once

#include <elfutils/libdw.h>

#include "libop/arch/arch.h"
#include "libop/base/bytes.h"

// The bytes that the kernel copied from a stack, beginning at the stack pointer.
struct stack_copy {
	const uint8_t *bytes;
	uint64_t start, size;
};

static inline bool stack_read(const struct stack_copy *stack, uint64_t address, size_t size,
			      uint64_t *ret)
{
	uint64_t offset = address - stack->start;
	if (offset > stack->size || stack->size - offset < size)
		return false;
	*ret = size == 8 ? load_uint(stack->bytes + offset, 8)
			 : load_uint(stack->bytes + offset, size);
	return true;
}

struct expression_input {
	const struct registers *registers;
	const struct stack_copy *stack;
	size_t word;
	uint64_t cfa;
};

enum expression_result {
	EXPRESSION_ADDRESS, // where the value is; for a CFA, the CFA itself
	EXPRESSION_VALUE,
	EXPRESSION_UNREADABLE, // it reads memory that is not in the copy
	EXPRESSION_FAILED,
};

enum expression_result expression_evaluate(const Dwarf_Op *ops, size_t count,
					   const struct expression_input *input, uint64_t *ret);
