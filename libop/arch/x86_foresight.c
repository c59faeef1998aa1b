// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/foresight.h"

#include "libop/arch/x86_emulator.h"

enum { LOOK_BACK = 32, LINE = 64, RSP = 4, RSI = 6, RDI = 7 };

// What instructions are taken to cost, beyond the 1 that each does.
enum { COST_OF_JUMP = 2, COST_OF_DIVISION = 30, COST_OF_LOCK = 30, BYTES_FOR_ONE = 8 };

static bool decode_at(const struct thread_view *thread, uint64_t pc, struct instruction *ret)
{
	const uint8_t *code;
	size_t size = thread->read(thread->context, pc, &code);
	return size && decode(&arch_native, code, size, ret);
}

static bool touches_memory(const struct instruction *decoded, const ZydisDecodedOperand *operand)
{
	ZydisInstructionCategory category = decoded->is.meta.category;
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
	       operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN && category != ZYDIS_CATEGORY_NOP &&
	       category != ZYDIS_CATEGORY_WIDENOP && category != ZYDIS_CATEGORY_PREFETCH;
}

static struct foreseen describe(const struct instruction *decoded,
				const ZydisDecodedOperand *operand, uint64_t pc,
				struct maybe address)
{
	struct instruction_traits traits = traits_of(decoded);
	bool loads = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
	const struct operand_traits *kind = loads ? &traits.loads : &traits.stores;
	return (struct foreseen){.address = address.known ? address.value : 0,
				 .pc = pc,
				 .next_pc = pc + decoded->is.length,
				 .size = operand->size / 8,
				 .float_size = kind->float_size,
				 .loads = loads,
				 .stores = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE,
				 .is_implied = traits.is_implied,
				 .is_frame_slot = kind->is_frame_slot};
}

static unsigned cost_of(const struct instruction *decoded, bool jumped)
{
	const ZydisDecodedInstruction *is = &decoded->is;
	const char *name = ZydisMnemonicGetString(is->mnemonic);
	return 1 + jumped * COST_OF_JUMP +
	       (is->attributes & ZYDIS_ATTRIB_HAS_LOCK ? COST_OF_LOCK : 0) +
	       (strstr(name, "div") || strstr(name, "sqrt") ? COST_OF_DIVISION : 0);
}

// A repeated string instruction moves whole lines, and stands for itself alone.
static void foresee_string(struct foresight *ret)
{
	for (size_t i = 0; i < ret->count; i++)
		ret->accesses[i].size = BYTES_FOR_ONE;
	ret->instructions = ret->cost = 1;
}

void arch_foresee(const struct thread_view *thread, struct foresight *ret)
{
	struct emulator emulator;
	struct instruction decoded;
	size_t round_count = 0;
	unsigned round_cost = 0, round_instructions = 0;
	emulator_init(&emulator, thread);
	ret->count = ret->cost = ret->instructions = 0;
	for (int step = 0;
	     step < FORESIGHT_INSTRUCTIONS && decode_at(thread, emulator.pc, &decoded); step++) {
		uint64_t pc = emulator.pc;
		size_t first = ret->count;
		bool is_string = traits_of(&decoded).repeats, knows = !is_string || !step;
		for (size_t i = 0; i < decoded.is.operand_count && ret->count < first + 2; i++) {
			const ZydisDecodedOperand *operand = &decoded.operands[i];
			if (!touches_memory(&decoded, operand))
				continue;
			struct maybe address = emulator_address(&emulator, &decoded, operand,
								pc + decoded.is.length);
			ret->accesses[ret->count++] = describe(&decoded, operand, pc, address);
			knows &= address.known;
		}
		if (!knows) {
			ret->count = first;
			break;
		}
		if (is_string)
			return foresee_string(ret);
		bool goes_on = emulator_step(&emulator, &decoded);
		ret->cost += cost_of(&decoded, emulator.pc != pc + decoded.is.length);
		ret->instructions++;
		if (!goes_on)
			break;
		if (emulator.pc == thread->pc) {
			round_count = ret->count;
			round_cost = ret->cost;
			round_instructions = ret->instructions;
		}
	}
	if (round_cost && 2 * round_cost >= ret->cost) {
		ret->count = round_count;
		ret->cost = round_cost;
		ret->instructions = round_instructions;
	}
}

// Decoding from some way back falls into step with the true instructions within a few of them.
static uint64_t find_previous(const struct thread_view *thread)
{
	ZydisDecoder decoder = decoder_for(&arch_native);
	ZydisDecodedInstruction is;
	for (uint64_t back = LOOK_BACK; back; back--) {
		const uint8_t *code;
		if (thread->read(thread->context, thread->pc - back, &code) < back)
			continue;
		size_t at = 0;
		while (at < back && ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
					    &decoder, NULL, code + at, back - at, &is)))
			at += is.length;
		if (at == back)
			return thread->pc - is.length;
	}
	return 0;
}

// The registers as they were before an instruction, as far as those after it tell.
static void undo(struct emulator *emulator, const struct instruction *decoded)
{
	ZydisInstructionCategory category = decoded->is.meta.category;
	for (size_t i = 0; i < decoded->is.operand_count; i++) {
		const ZydisDecodedOperand *operand = &decoded->operands[i];
		int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
					     (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
				     ? general_register(operand->reg.value)
				     : -1;
		if (number == RSP &&
		    (category == ZYDIS_CATEGORY_PUSH || category == ZYDIS_CATEGORY_POP))
			emulator->registers[RSP] += category == ZYDIS_CATEGORY_PUSH ? 8 : -8;
		else if (number >= 0)
			emulator->known_registers &= ~(1U << number);
	}
}

// The processor may go some lines on within a string instruction before it reports a hit.
static bool is_in_string(const struct thread_view *thread, const struct instruction *decoded,
			 const ZydisDecodedOperand *operand, uint64_t address)
{
	uint64_t reached =
		thread->registers[general_register(operand->mem.base) == RSI ? RSI : RDI];
	return decoded->is.meta.category == ZYDIS_CATEGORY_STRINGOP &&
	       reached - address + LINE <= UINT64_C(16) * LINE;
}

static bool accessed(const struct thread_view *thread, uint64_t pc, uint64_t address,
		     struct foreseen *ret)
{
	struct emulator emulator;
	struct instruction decoded;
	if (!pc || !decode_at(thread, pc, &decoded) || traits_of(&decoded).transfer ||
	    (pc == thread->pc && !traits_of(&decoded).repeats))
		return false;
	emulator_init(&emulator, thread);
	undo(&emulator, &decoded);
	for (size_t i = 0; i < decoded.is.operand_count; i++) {
		const ZydisDecodedOperand *operand = &decoded.operands[i];
		if (!touches_memory(&decoded, operand))
			continue;
		struct maybe found = emulator_address(&emulator, &decoded, operand, thread->pc);
		*ret = describe(&decoded, operand, pc, found);
		if (found.known ? address - found.value < ret->size
				: decoded.is.meta.category != ZYDIS_CATEGORY_STRINGOP ||
					  is_in_string(thread, &decoded, operand, address))
			return true;
	}
	return false;
}

bool arch_hindsight(const struct thread_view *thread, uint64_t address, struct foreseen *ret)
{
	return accessed(thread, find_previous(thread), address, ret) ||
	       accessed(thread, thread->pc, address, ret);
}
