// SPDX-License-Identifier: GPL-2.0-or-later
#include <dwarf.h>

#include "libop/unwind/expression.h"
#include "tests/unit/suites.h"

static const uint64_t words[] = {11, 22, 0x1008};
static const struct stack_copy stack = {(const uint8_t *)words, 0x1000, sizeof(words)};

static enum expression_result evaluate(const Dwarf_Op *ops, size_t count, uint64_t pc,
				       uint64_t *ret)
{
	struct registers registers = {.value = {[7] = 0x1000, [16] = pc},
				      .known = 1 << 7 | 1 << 16};
	return expression_evaluate(ops, count,
				   &(struct expression_input){&registers, &stack, 8, 0x2000}, ret);
}

#define OP(name, value)                                 \
	{                                               \
		.atom = DW_OP_##name, .number = (value) \
	}
#define EVALUATE(pc, ret, ...)                                                                    \
	evaluate((Dwarf_Op[]){__VA_ARGS__}, sizeof((Dwarf_Op[]){__VA_ARGS__}) / sizeof(Dwarf_Op), \
		 pc, ret)

START_TEST(the_plt_expression_allows_for_the_push)
{
	for (uint64_t pc = 0x20; pc < 0x30; pc++) {
		uint64_t cfa;
		ck_assert_int_eq(EVALUATE(pc, &cfa, OP(breg7, 8), OP(breg16, 0), OP(lit15, 0),
					  OP(and, 0), OP(lit11, 0), OP(ge, 0), OP(lit3, 0),
					  OP(shl, 0), OP(plus, 0)),
				 EXPRESSION_ADDRESS);
		ck_assert_uint_eq(cfa, pc < 0x2b ? 0x1008 : 0x1010);
	}
}

START_TEST(memory_comes_from_the_copy_alone)
{
	uint64_t value;
	ck_assert_int_eq(
		EVALUATE(0, &value, OP(breg7, 16), OP(deref, 0), OP(deref, 0), OP(stack_value, 0)),
		EXPRESSION_VALUE);
	ck_assert_uint_eq(value, 22);
	ck_assert_int_eq(EVALUATE(0, &value, OP(breg7, 17), OP(deref, 0)), EXPRESSION_UNREADABLE);
	ck_assert_int_eq(EVALUATE(0, &value, OP(breg7, -8), OP(deref, 0)), EXPRESSION_UNREADABLE);
}

START_TEST(the_stack_rotates)
{
	uint64_t value; // 1 2 3 becomes 3 1 2
	EVALUATE(0, &value, OP(lit1, 0), OP(lit2, 0), OP(lit3, 0), OP(rot, 0), OP(minus, 0),
		 OP(mul, 0));
	ck_assert_int_eq(value, -3);
}

START_TEST(bad_expressions_fail)
{
	uint64_t value;
	ck_assert_int_eq(EVALUATE(0, &value, OP(breg3, 0)), EXPRESSION_FAILED);
	ck_assert_int_eq(EVALUATE(0, &value, OP(lit1, 0), OP(plus, 0)), EXPRESSION_FAILED);
	ck_assert_int_eq(EVALUATE(0, &value, OP(lit1, 0), OP(lit0, 0), OP(div, 0)),
			 EXPRESSION_FAILED);
	ck_assert_int_eq(EVALUATE(0, &value, OP(skip, -3)), EXPRESSION_FAILED);
}

Suite *expression_suite(void)
{
	return SUITE("expression", the_plt_expression_allows_for_the_push,
		     memory_comes_from_the_copy_alone, the_stack_rotates, bad_expressions_fail);
}
