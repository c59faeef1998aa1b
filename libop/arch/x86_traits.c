// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/traits.h"

#include "libop/arch/x86_decode.h"

static enum transfer transfer_of(const ZydisDecodedInstruction *is)
{
	bool direct = is->raw.imm[0].is_relative;
	switch (is->meta.category) {
	case ZYDIS_CATEGORY_CALL:
		return direct ? TRANSFER_CALL : TRANSFER_INDIRECT_CALL;
	case ZYDIS_CATEGORY_UNCOND_BR:
		return direct ? TRANSFER_JUMP : TRANSFER_INDIRECT_JUMP;
	case ZYDIS_CATEGORY_COND_BR:
		return TRANSFER_BRANCH;
	case ZYDIS_CATEGORY_RET:
		return TRANSFER_RETURN;
	default:
		return TRANSFER_NONE;
	}
}

// Memory has no types, so the instruction decides. Bitwise and fused operations compare exactly.
static uint8_t float_size(const ZydisDecodedInstruction *is, const ZydisDecodedOperand *operand)
{
	ZydisInstructionCategory category = is->meta.category;
	if (category == ZYDIS_CATEGORY_LOGICAL_FP || category == ZYDIS_CATEGORY_VFMA ||
	    category == ZYDIS_CATEGORY_FMA4 || operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB)
		return 0;
	return operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT32   ? 4
	       : operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT64 ? 8
	       : operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT80 ? 10
								     : 0;
}

static void add_operand(struct operand_traits *traits, const ZydisDecodedInstruction *is,
			const ZydisDecodedOperand *operand)
{
	if (traits->count++)
		return;
	traits->size = operand->size / 8;
	traits->float_size = float_size(is, operand);
	traits->by_lanes = operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB ||
			   strstr(ZydisMnemonicGetString(is->mnemonic), "maskmov");
	traits->is_frame_slot = operand->mem.index == ZYDIS_REGISTER_NONE &&
				(operand->mem.base == ZYDIS_REGISTER_RSP ||
				 operand->mem.base == ZYDIS_REGISTER_RBP);
}

struct instruction_traits arch_traits(const uint8_t *code, size_t size)
{
	struct instruction decoded;
	return decode(&arch_native, code, size, &decoded) ? traits_of(&decoded)
							  : (struct instruction_traits){0};
}

struct instruction_traits traits_of(const struct instruction *decoded)
{
	const ZydisDecodedInstruction *is = &decoded->is;
	struct instruction_traits traits = {.length = is->length,
					    .transfer = transfer_of(is),
					    .distance = is->raw.imm[0].value.s};
	ZydisInstructionCategory category = is->meta.category;
	traits.repeats = category == ZYDIS_CATEGORY_STRINGOP &&
			 (is->attributes &
			  (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE));
	traits.is_implied = traits.transfer || category == ZYDIS_CATEGORY_XSAVE ||
			    category == ZYDIS_CATEGORY_XSAVEOPT;
	if (category == ZYDIS_CATEGORY_NOP || category == ZYDIS_CATEGORY_WIDENOP ||
	    category == ZYDIS_CATEGORY_PREFETCH)
		return traits;
	for (size_t i = 0; i < is->operand_count; i++) {
		const ZydisDecodedOperand *operand = &decoded->operands[i];
		if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY ||
		    operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN)
			continue;
		if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ)
			add_operand(&traits.loads, is, operand);
		if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
			add_operand(&traits.stores, is, operand);
	}
	return traits;
}
