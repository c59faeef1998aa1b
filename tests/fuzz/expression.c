// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Input: a byte for the size of a word, the mask of known registers, and then operations as libdw
 * decodes them: an atom, and two operands of 8 bytes. The input is also the stack.
 */
#include "libop/unwind/expression.h"

#include "tests/fuzz/fuzz.h"

enum { STACK_START = 0x7000, OPERATION_SIZE = 17 };

void fuzz_expression(struct cursor input)
{
	struct stack_copy stack = {input.at, STACK_START, cursor_left(&input)};
	size_t word = cursor_uint(&input, 1) & 1 ? 4 : 8;
	struct registers registers = {.known = cursor_u32(&input)};
	for (size_t i = 0; i < ARCH_REGISTERS; i++)
		registers.value[i] = STACK_START + 8 * i;
	size_t count = cursor_left(&input) / OPERATION_SIZE;
	autofree Dwarf_Op *ops = xcalloc(count, sizeof(*ops));
	for (size_t i = 0; i < count; i++) {
		ops[i].atom = cursor_uint(&input, 1);
		ops[i].number = cursor_u64(&input);
		ops[i].number2 = cursor_u64(&input);
		ops[i].offset = 3 * i;
	}
	uint64_t value = 0;
	enum expression_result result = expression_evaluate(
		ops, count, &(struct expression_input){&registers, &stack, word, STACK_START},
		&value);
	REQUIRE(result > EXPRESSION_VALUE || word == 8 || value <= UINT32_MAX);
}
