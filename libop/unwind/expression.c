// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/unwind/expression.h"

#include <dwarf.h>

enum { DEPTH_LIMIT = 64, STEP_LIMIT = 1000 };

struct machine {
	const struct expression_input *input;
	uint64_t stack[DEPTH_LIMIT];
	size_t depth;
	enum expression_result result;
};

static void push(struct machine *machine, uint64_t value)
{
	if (machine->depth == DEPTH_LIMIT)
		machine->result = EXPRESSION_FAILED;
	else
		machine->stack[machine->depth++] =
			machine->input->word == 8 ? value : (uint32_t)value;
}

static uint64_t peek(struct machine *machine, uint64_t index)
{
	if (index < machine->depth)
		return machine->stack[machine->depth - 1 - index];
	machine->result = EXPRESSION_FAILED;
	return 0;
}

static uint64_t pop(struct machine *machine)
{
	uint64_t value = peek(machine, 0);
	machine->depth -= machine->depth > 0;
	return value;
}

static int64_t as_signed(const struct machine *machine, uint64_t value)
{
	return machine->input->word == 8 ? (int64_t)value : (int32_t)value;
}

static void push_register(struct machine *machine, uint64_t number, uint64_t offset)
{
	const struct registers *registers = machine->input->registers;
	if (number < ARCH_REGISTERS && registers->known >> number & 1)
		push(machine, registers->value[number] + offset);
	else
		machine->result = EXPRESSION_FAILED;
}

static void dereference(struct machine *machine, uint64_t size)
{
	uint64_t value = 0, address = pop(machine);
	if (size > 8 || !size)
		machine->result = EXPRESSION_FAILED;
	else if (machine->result != EXPRESSION_FAILED &&
		 !stack_read(machine->input->stack, address, size, &value))
		machine->result = EXPRESSION_UNREADABLE;
	push(machine, value);
}

static uint64_t binary_operation(struct machine *machine, uint8_t atom)
{
	uint64_t b = pop(machine), a = pop(machine);
	int64_t signed_a = as_signed(machine, a), signed_b = as_signed(machine, b);
	// clang-format off
	switch (atom) {
	case DW_OP_and:   return a & b;
	case DW_OP_or:    return a | b;
	case DW_OP_xor:   return a ^ b;
	case DW_OP_plus:  return a + b;
	case DW_OP_minus: return a - b;
	case DW_OP_mul:   return a * b;
	case DW_OP_shl:   return b < 64 ? a << b : 0;
	case DW_OP_shr:   return b < 64 ? a >> b : 0;
	case DW_OP_shra:  return signed_a >> MIN(b, 63);
	case DW_OP_eq:    return a == b;
	case DW_OP_ne:    return a != b;
	case DW_OP_lt:    return signed_a < signed_b;
	case DW_OP_le:    return signed_a <= signed_b;
	case DW_OP_gt:    return signed_a > signed_b;
	case DW_OP_ge:    return signed_a >= signed_b;
	default:          break;
	}
	// clang-format on
	if (atom == DW_OP_mod && b)
		return a % b;
	if (atom == DW_OP_div && signed_b)
		return signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
	machine->result = EXPRESSION_FAILED;
	return 0;
}

// Moves the top of the stack down under `count` others.
static void sink(struct machine *machine, size_t count)
{
	uint64_t top = peek(machine, 0);
	if (machine->depth <= count) {
		machine->result = EXPRESSION_FAILED;
		return;
	}
	uint64_t *bottom = machine->stack + machine->depth - 1 - count;
	memmove(bottom + 1, bottom, count * sizeof(*bottom));
	*bottom = top;
}

static void execute(struct machine *machine, const Dwarf_Op *op)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(machine, op->atom - DW_OP_lit0);
	case DW_OP_const1u ... DW_OP_consts:
		return push(machine, op->number);
	case DW_OP_breg0 ... DW_OP_breg31:
		return push_register(machine, op->atom - DW_OP_breg0, op->number);
	case DW_OP_bregx:
		return push_register(machine, op->number, op->number2);
	case DW_OP_reg0 ... DW_OP_reg31:
	case DW_OP_regx:
		machine->result = EXPRESSION_VALUE;
		return push_register(
			machine,
			op->atom == DW_OP_regx ? op->number : op->atom - (uint64_t)DW_OP_reg0, 0);
	case DW_OP_call_frame_cfa:
		return push(machine, machine->input->cfa);
	case DW_OP_dup:
	case DW_OP_over:
		return push(machine, peek(machine, op->atom == DW_OP_over));
	case DW_OP_pick:
		return push(machine, peek(machine, op->number));
	case DW_OP_drop:
		return (void)pop(machine);
	case DW_OP_swap:
	case DW_OP_rot:
		return sink(machine, op->atom == DW_OP_swap ? 1 : 2);
	case DW_OP_deref:
	case DW_OP_deref_size:
		return dereference(machine,
				   op->atom == DW_OP_deref ? machine->input->word : op->number);
	case DW_OP_abs: {
		uint64_t value = pop(machine);
		return push(machine, as_signed(machine, value) < 0 ? -value : value);
	}
	case DW_OP_neg:
		return push(machine, -pop(machine));
	case DW_OP_not:
		return push(machine, ~pop(machine));
	case DW_OP_plus_uconst:
		return push(machine, pop(machine) + op->number);
	case DW_OP_stack_value:
		machine->result = EXPRESSION_VALUE;
		return;
	case DW_OP_nop:
		return;
	default:
		return push(machine, binary_operation(machine, op->atom));
	}
}

// The operation that a branch leads to; `count` for the end, and more if there is none.
static size_t branch_target(const Dwarf_Op *ops, size_t count, const Dwarf_Op *branch)
{
	Dwarf_Word offset = branch->offset + 3 + (int16_t)branch->number;
	for (size_t i = 0; i < count; i++)
		if (ops[i].offset == offset)
			return i;
	return offset > ops[count - 1].offset ? count : count + 1;
}

enum expression_result expression_evaluate(const Dwarf_Op *ops, size_t count,
					   const struct expression_input *input, uint64_t *ret)
{
	struct machine machine = {.input = input, .result = EXPRESSION_ADDRESS};
	size_t at = 0;
	for (int steps = 0; at < count && machine.result <= EXPRESSION_VALUE && steps < STEP_LIMIT;
	     steps++) {
		const Dwarf_Op *op = &ops[at++];
		if (op->atom != DW_OP_skip && op->atom != DW_OP_bra)
			execute(&machine, op);
		else if (op->atom == DW_OP_skip || pop(&machine))
			at = branch_target(ops, count, op);
	}
	if (machine.result > EXPRESSION_VALUE)
		return machine.result;
	*ret = pop(&machine);
	return at == count ? machine.result : EXPRESSION_FAILED;
}
