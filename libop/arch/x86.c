// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/arch.h"

#include <elf.h>
#include <linux/perf_event.h>

#include "libop/arch/x86_decode.h"
#include "libop/base/bytes.h"

enum { PERF_FLAGS = 9 };

// perf's order: ax bx cx dx si di bp sp ip, seven flag and segment registers, r8 to r15.
const struct arch arch_native = {
	.word = 8,
	.sp = 7,
	.fp = 6,
	.pc = 16,
	.saved_count = 6,
	.saved = {3, 6, 12, 13, 14, 15},
	.from_perf = {0,  3,  2,  1,  4, 5, 6,	7,  16, -1, -1, -1,
		      -1, -1, -1, -1, 8, 9, 10, 11, 12, 13, 14, 15},
};

const struct arch arch_32 = {
	.word = 4,
	.sp = 4,
	.fp = 5,
	.pc = 8,
	.saved_count = 4,
	.saved = {3, 5, 6, 7},
	.from_perf = {0,  3,  1,  2,  6,  7,  5,  4,  8,  -1, -1, -1,
		      -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1},
};

const struct arch *arch_of_elf(unsigned machine, unsigned class)
{
	if (machine == EM_X86_64 && class == ELFCLASS64)
		return &arch_native;
	return machine == EM_386 && class == ELFCLASS32 ? &arch_32 : NULL;
}

const struct arch *arch_read_registers(uint64_t abi, uint64_t mask, const uint8_t *values,
				       struct registers *ret)
{
	ret->known = ret->flags = 0;
	if (abi == PERF_SAMPLE_REGS_ABI_NONE)
		return NULL;
	const struct arch *arch = abi == PERF_SAMPLE_REGS_ABI_32 ? &arch_32 : &arch_native;
	for (; mask; mask &= mask - 1, values += 8) {
		size_t bit = __builtin_ctzll(mask);
		if (bit == PERF_FLAGS)
			ret->flags = load_uint(values, 8);
		if (bit >= ARRAY_SIZE(arch->from_perf) || arch->from_perf[bit] < 0)
			continue;
		uint64_t value = load_uint(values, 8);
		ret->value[arch->from_perf[bit]] = arch->word == 8 ? value : (uint32_t)value;
		ret->known |= 1U << arch->from_perf[bit];
	}
	return arch;
}

// The address that the first operand names, or 0 if it depends on a register.
static uint64_t operand_address(const struct instruction *instruction, uint64_t address)
{
	ZyanU64 target;
	return ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&instruction->is, instruction->operands,
						     address, &target))
		       ? target
		       : 0;
}

static bool is_register(const struct instruction *instruction, int operand, ZydisRegister wide)
{
	const ZydisDecodedOperand *it = &instruction->operands[operand];
	return it->type == ZYDIS_OPERAND_TYPE_REGISTER &&
	       ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, it->reg.value) == wide;
}

enum call_kind arch_call_before(const struct arch *arch, const uint8_t before[ARCH_LONGEST_CALL],
				uint64_t end, uint64_t *target)
{
	const uint8_t *last = before + ARCH_LONGEST_CALL;
	if (last[-5] == 0xe8) {
		*target = end + (int32_t)load_uint(last - 4, 4);
		return CALL_DIRECT;
	}
	for (size_t length = 2; length <= ARCH_LONGEST_CALL; length++) {
		struct instruction call;
		if (*(last - length) == 0xff && decode(arch, last - length, length, &call) &&
		    call.is.length == length && call.is.mnemonic == ZYDIS_MNEMONIC_CALL)
			return CALL_INDIRECT;
	}
	return CALL_NONE;
}

bool arch_is_coroutine_base(const uint8_t code[4])
{
	bool start_context = memcmp(code + 1, "\x48\x89\xdc", 3) == 0; // glibc: mov %rbx,%rsp
	bool goexit = memcmp(code, "\x90\xe8", 2) == 0;		       // Go: nop; call goexit1
	bool exit_32 = memcmp(code + 1, "\x8d\x24\x9c", 3) == 0; // glibc: lea (%esp,%ebx,4),%esp
	return start_context || goexit || exit_32;
}

size_t arch_frame_setup_length(const struct arch *arch, const uint8_t *code, size_t size)
{
	bool pushed = false;
	struct instruction it;
	for (size_t at = 0; at < size && decode(arch, code + at, size - at, &it);) {
		at += it.is.length;
		if (pushed && it.is.mnemonic == ZYDIS_MNEMONIC_MOV &&
		    is_register(&it, 0, ZYDIS_REGISTER_RBP))
			return is_register(&it, 1, ZYDIS_REGISTER_RSP) ? at : 0;
		if (it.is.mnemonic == ZYDIS_MNEMONIC_PUSH) {
			if (pushed || !is_register(&it, 0, ZYDIS_REGISTER_RBP))
				return 0;
			pushed = true;
		} else if (it.is.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE ||
			   is_register(&it, 0, ZYDIS_REGISTER_RSP)) {
			return 0;
		}
	}
	return 0;
}

bool arch_is_return(const uint8_t *code)
{
	return *code == 0xc3;
}

struct effect arch_effect(const struct arch *arch, const uint8_t *code, size_t size)
{
	struct instruction it;
	if (!decode(arch, code, size, &it))
		return (struct effect){0};
	if (it.is.meta.branch_type == ZYDIS_BRANCH_TYPE_NONE)
		return (struct effect){.length = (int8_t)it.is.length};
	int words =
		(it.is.mnemonic == ZYDIS_MNEMONIC_RET) - (it.is.mnemonic == ZYDIS_MNEMONIC_CALL);
	return (struct effect){.stack_change = (int8_t)(words * arch->word)};
}

bool arch_runs_to_return(const struct arch *arch, const uint8_t *code, size_t size)
{
	struct instruction it;
	for (size_t at = 0; at < size && decode(arch, code + at, size - at, &it);
	     at += it.is.length) {
		int64_t distance = it.is.raw.imm[0].is_relative ? it.is.raw.imm[0].value.s : -1;
		switch (it.is.meta.category) {
		case ZYDIS_CATEGORY_RET:
			return true;
		case ZYDIS_CATEGORY_CALL:
		case ZYDIS_CATEGORY_SYSCALL:
		case ZYDIS_CATEGORY_STRINGOP:
			return false;
		case ZYDIS_CATEGORY_COND_BR:
		case ZYDIS_CATEGORY_UNCOND_BR:
			if (distance < 0)
				return false;
			at += it.is.meta.category == ZYDIS_CATEGORY_UNCOND_BR ? distance : 0;
			break;
		default:
			break;
		}
	}
	return false;
}

bool arch_follows_syscall(const uint8_t before[ARCH_LONGEST_CALL])
{
	return memcmp(before + ARCH_LONGEST_CALL - 2, "\x0f\x05", 2) == 0;
}

int arch_stub_pushes(const struct arch *arch, const uint8_t *stub, size_t size, size_t offset)
{
	int pushes = 0;
	size_t at = 0;
	for (struct instruction it; at < offset && decode(arch, stub + at, size - at, &it);
	     at += it.is.length) {
		// The lazy-binding header pushes from memory, on top of what its caller may have.
		if (it.is.mnemonic == ZYDIS_MNEMONIC_PUSH &&
		    it.operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY)
			return -1;
		pushes += it.is.mnemonic == ZYDIS_MNEMONIC_PUSH;
	}
	return at == offset ? pushes : -1;
}

uint64_t arch_stub_slot(const struct arch *arch, const uint8_t *stub, size_t size, uint64_t address,
			uint64_t got)
{
	struct instruction it;
	for (size_t at = 0; at < size && decode(arch, stub + at, size - at, &it);
	     at += it.is.length) {
		if (it.is.mnemonic != ZYDIS_MNEMONIC_JMP)
			continue;
		if (it.operands[0].type != ZYDIS_OPERAND_TYPE_MEMORY)
			return 0;
		if (it.operands[0].mem.base == ZYDIS_REGISTER_EBX)
			return got + it.operands[0].mem.disp.value;
		return operand_address(&it, address + at);
	}
	return 0;
}

uint64_t arch_jump_target(const struct arch *arch, const uint8_t *code, size_t size,
			  uint64_t address)
{
	struct instruction it;
	for (size_t at = 0; at < size && decode(arch, code + at, size - at, &it);
	     at += it.is.length) {
		if (it.is.mnemonic == ZYDIS_MNEMONIC_JMP &&
		    it.operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return operand_address(&it, address + at);
		if (it.is.mnemonic != ZYDIS_MNEMONIC_ENDBR64)
			break;
	}
	return 0;
}
