// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/x86_emulator.h"

#include "libop/arch/listing.h"

enum { CARRY = 1, PARITY = 4, ZERO = 1 << 6, SIGN = 1 << 7, OVERFLOW = 1 << 11 };
enum { STATUS = CARRY | PARITY | ZERO | SIGN | OVERFLOW, RSP = 4, RBP = 5 };

#define UNKNOWN ((struct maybe){0, false})
#define KNOWN(value) ((struct maybe){value, true})

void emulator_init(struct emulator *emulator, const struct thread_view *thread)
{
	emulator->thread = thread;
	memcpy(emulator->registers, thread->registers, sizeof(emulator->registers));
	emulator->pc = thread->pc;
	emulator->flags = thread->flags;
	emulator->known_registers = emulator->known_flags = UINT32_MAX;
	emulator->store_count = 0;
}

int general_register(ZydisRegister name)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
		       ? (int)(whole - ZYDIS_REGISTER_RAX)
		       : -1;
}

static uint64_t mask_of(unsigned bits)
{
	return bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;
}

static int64_t widen(uint64_t value, unsigned bits)
{
	return bits && bits < 64 ? (int64_t)(value << (64 - bits)) >> (64 - bits) : (int64_t)value;
}

static unsigned shift_of(ZydisRegister name)
{
	return name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH ? 8 : 0;
}

static struct maybe get_register(const struct emulator *emulator, ZydisRegister name)
{
	int number = general_register(name);
	return number < 0 ? UNKNOWN
			  : (struct maybe){emulator->registers[number] >> shift_of(name),
					   emulator->known_registers >> number & 1};
}

struct maybe emulator_address(const struct emulator *emulator, const struct instruction *decoded,
			      const ZydisDecodedOperand *operand, uint64_t next_pc)
{
	const ZydisDecodedOperandMem *memory = &operand->mem;
	struct maybe base = memory->base == ZYDIS_REGISTER_RIP ? KNOWN(next_pc)
			    : memory->base ? get_register(emulator, memory->base)
					   : KNOWN(0),
		     index = memory->index ? get_register(emulator, memory->index) : KNOWN(0);
	uint64_t address = base.value + index.value * memory->scale + memory->disp.value;
	address &= mask_of(decoded->is.address_width);
	// What is pushed goes below the stack pointer.
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
	    memory->base == ZYDIS_REGISTER_RSP &&
	    (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
		address -= operand->size / 8;
	if (memory->segment == ZYDIS_REGISTER_FS && memory->type != ZYDIS_MEMOP_TYPE_AGEN)
		address += emulator->thread->fs_base;
	return (struct maybe){address,
			      base.known && index.known && memory->segment != ZYDIS_REGISTER_GS};
}

static struct maybe load(const struct emulator *emulator, struct maybe address, size_t size)
{
	if (!address.known || size > sizeof(uint64_t))
		return UNKNOWN;
	for (size_t i = emulator->store_count; i--;) {
		const struct held_store *store = &emulator->stores[i];
		uint64_t offset = address.value - store->address;
		if (offset < store->size && offset + size <= MIN(store->size, sizeof(uint64_t)))
			return (struct maybe){store->value.value >> 8 * offset, store->value.known};
		if (offset < store->size || -offset < size)
			return UNKNOWN;
	}
	const uint8_t *bytes;
	uint64_t value = 0;
	if (emulator->thread->read(emulator->thread->context, address.value, &bytes) < size)
		return UNKNOWN;
	while (size--)
		value = value << 8 | bytes[size];
	return KNOWN(value);
}

static void store(struct emulator *emulator, struct maybe address, size_t size, struct maybe value)
{
	if (address.known && emulator->store_count < ARRAY_SIZE(emulator->stores))
		emulator->stores[emulator->store_count++] =
			(struct held_store){address.value, size, value};
}

static struct maybe get(const struct emulator *emulator, const struct instruction *decoded,
			size_t i)
{
	const ZydisDecodedOperand *operand = &decoded->operands[i];
	if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return KNOWN(operand->imm.value.u + (operand->imm.is_relative ? emulator->pc : 0));
	struct maybe got =
		operand->type == ZYDIS_OPERAND_TYPE_REGISTER
			? get_register(emulator, operand->reg.value)
			: load(emulator, emulator_address(emulator, decoded, operand, emulator->pc),
			       operand->size / 8);
	got.value &= mask_of(operand->size);
	return got;
}

static void set(struct emulator *emulator, const struct instruction *decoded, size_t i,
		struct maybe value)
{
	const ZydisDecodedOperand *operand = &decoded->operands[i];
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return store(emulator, emulator_address(emulator, decoded, operand, emulator->pc),
			     operand->size / 8, value);
	int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
			     ? general_register(operand->reg.value)
			     : -1;
	if (number < 0)
		return;
	unsigned shift = shift_of(operand->reg.value);
	uint64_t mask = mask_of(operand->size) << shift, kept = operand->size < 32 ? ~mask : 0;
	bool known = value.known && (!kept || (emulator->known_registers >> number & 1));
	emulator->registers[number] =
		(emulator->registers[number] & kept) | (value.value << shift & mask);
	emulator->known_registers =
		(emulator->known_registers & ~(1U << number)) | (unsigned)known << number;
}

// The flags that the instruction changes are unknown by now; this gives those among `which`.
static void set_flags(struct emulator *emulator, uint64_t result, unsigned bits, unsigned more,
		      unsigned which)
{
	result &= mask_of(bits);
	more |= (result ? 0 : ZERO) | (widen(result, bits) < 0 ? SIGN : 0) |
		(__builtin_parity(result & 0xff) ? 0 : PARITY);
	emulator->flags = (emulator->flags & ~which) | (more & which);
	emulator->known_flags |= which;
}

static uint64_t add(struct emulator *emulator, uint64_t a, uint64_t b, bool subtracts,
		    unsigned bits, unsigned which)
{
	uint64_t mask = mask_of(bits), result = (subtracts ? a - b : a + b) & mask;
	bool carries = subtracts ? (a & mask) < (b & mask) : result < (a & mask),
	     overflows = widen((subtracts ? a ^ b : ~(a ^ b)) & (a ^ result), bits) < 0;
	set_flags(emulator, result, bits, (carries ? CARRY : 0) | (overflows ? OVERFLOW : 0),
		  which);
	return result;
}

// One or two known operands in, and the first out. False if it is none of those that are modelled.
static bool calculate(struct emulator *emulator, ZydisMnemonic mnemonic, uint64_t a, uint64_t b,
		      unsigned bits, uint64_t *result)
{
	unsigned count = b & (bits == 64 ? 63 : 31), which = STATUS;
	switch (mnemonic) {
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_CMP:
		*result = add(emulator, a, b, mnemonic != ZYDIS_MNEMONIC_ADD, bits, STATUS);
		return true;
	case ZYDIS_MNEMONIC_INC:
	case ZYDIS_MNEMONIC_DEC:
		*result =
			add(emulator, a, 1, mnemonic == ZYDIS_MNEMONIC_DEC, bits, STATUS & ~CARRY);
		return true;
	case ZYDIS_MNEMONIC_NEG:
		*result = add(emulator, 0, a, true, bits, STATUS);
		return true;
	case ZYDIS_MNEMONIC_BT:
		set_flags(emulator, 0, bits, a >> b % bits & CARRY, b < bits ? CARRY : 0);
		return true;
	case ZYDIS_MNEMONIC_AND:
	case ZYDIS_MNEMONIC_TEST:
		*result = a & b;
		break;
	case ZYDIS_MNEMONIC_OR:
		*result = a | b;
		break;
	case ZYDIS_MNEMONIC_XOR:
		*result = a ^ b;
		break;
	case ZYDIS_MNEMONIC_NOT:
	case ZYDIS_MNEMONIC_IMUL:
		*result = mnemonic == ZYDIS_MNEMONIC_NOT ? ~a : a * b;
		return true;
	case ZYDIS_MNEMONIC_SHL:
	case ZYDIS_MNEMONIC_SHR:
	case ZYDIS_MNEMONIC_SAR:
		*result = mnemonic == ZYDIS_MNEMONIC_SHL   ? a << count
			  : mnemonic == ZYDIS_MNEMONIC_SHR ? a >> count
							   : (uint64_t)(widen(a, bits) >> count);
		which = count ? ZERO | SIGN | PARITY : 0;
		break;
	default:
		return false;
	}
	set_flags(emulator, *result, bits, 0, which);
	return true;
}

static bool run_arithmetic(struct emulator *emulator, const struct instruction *decoded)
{
	const ZydisDecodedOperand *operands = decoded->operands;
	ZydisMnemonic mnemonic = decoded->is.mnemonic;
	size_t count = decoded->is.operand_count_visible, first = count == 3;
	ZydisInstructionCategory category = decoded->is.meta.category;
	if (!count || operands->size > 64 || (mnemonic == ZYDIS_MNEMONIC_IMUL && count == 1) ||
	    (category != ZYDIS_CATEGORY_BINARY && category != ZYDIS_CATEGORY_LOGICAL &&
	     category != ZYDIS_CATEGORY_SHIFT && category != ZYDIS_CATEGORY_BITBYTE))
		return false;
	bool cancels = (mnemonic == ZYDIS_MNEMONIC_XOR || mnemonic == ZYDIS_MNEMONIC_SUB) &&
		       operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		       operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		       operands[0].reg.value == operands[1].reg.value;
	struct maybe a = cancels ? KNOWN(0) : get(emulator, decoded, first),
		     b = cancels || count == 1 ? KNOWN(0) : get(emulator, decoded, first + 1);
	uint64_t result = 0;
	if (!a.known || !b.known ||
	    !calculate(emulator, mnemonic, a.value, b.value, operands->size, &result))
		return false;
	if (operands->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
		set(emulator, decoded, 0, KNOWN(result));
	return true;
}

static struct maybe stack_pointer(const struct emulator *emulator)
{
	return get_register(emulator, ZYDIS_REGISTER_RSP);
}

static void push(struct emulator *emulator, struct maybe value)
{
	emulator->registers[RSP] -= 8;
	store(emulator, stack_pointer(emulator), 8, value);
}

static struct maybe pop(struct emulator *emulator)
{
	struct maybe value = load(emulator, stack_pointer(emulator), 8);
	emulator->registers[RSP] += 8;
	return value;
}

static bool run_move(struct emulator *emulator, const struct instruction *decoded)
{
	struct maybe value;
	switch (decoded->is.mnemonic) {
	case ZYDIS_MNEMONIC_MOV:
	case ZYDIS_MNEMONIC_MOVZX:
		value = get(emulator, decoded, 1);
		break;
	case ZYDIS_MNEMONIC_MOVSX:
	case ZYDIS_MNEMONIC_MOVSXD:
	case ZYDIS_MNEMONIC_CDQE:
	case ZYDIS_MNEMONIC_CWDE:
		value = get(emulator, decoded, 1);
		value.value = widen(value.value, decoded->operands[1].size);
		break;
	case ZYDIS_MNEMONIC_LEA:
		value = emulator_address(emulator, decoded, &decoded->operands[1], emulator->pc);
		break;
	case ZYDIS_MNEMONIC_PUSH:
		push(emulator, get(emulator, decoded, 0));
		return true;
	case ZYDIS_MNEMONIC_POP:
		value = pop(emulator);
		break;
	case ZYDIS_MNEMONIC_LEAVE:
		value = load(emulator, get_register(emulator, ZYDIS_REGISTER_RBP), 8);
		emulator->known_registers &=
			emulator->known_registers >> RBP & 1 ? UINT32_MAX : ~(1U << RSP);
		emulator->registers[RSP] = emulator->registers[RBP] + 8;
		emulator->registers[RBP] = value.value;
		emulator->known_registers &= value.known ? UINT32_MAX : ~(1U << RBP);
		return true;
	default:
		return false;
	}
	set(emulator, decoded, 0, value);
	return true;
}

// Of an instruction whose opcode ends in its condition.
static struct maybe condition(const struct emulator *emulator, const ZydisDecodedInstruction *is)
{
	return (struct maybe){condition_allows(is->opcode & 15, emulator->flags, true),
			      is->cpu_flags && is->cpu_flags->tested && is->opcode >> 4 != 0xe &&
				      !(is->cpu_flags->tested & ~emulator->known_flags)};
}

static bool jump(struct emulator *emulator, struct maybe target)
{
	emulator->pc = target.value;
	return target.known;
}

bool emulator_step(struct emulator *emulator, const struct instruction *decoded)
{
	const ZydisDecodedInstruction *is = &decoded->is;
	struct maybe value;
	emulator->pc += is->length;
	switch (is->meta.category) {
	case ZYDIS_CATEGORY_COND_BR:
		value = condition(emulator, is);
		return value.known && (!value.value || jump(emulator, get(emulator, decoded, 0)));
	case ZYDIS_CATEGORY_CALL:
		value = get(emulator, decoded, 0);
		push(emulator, KNOWN(emulator->pc));
		return jump(emulator, value);
	case ZYDIS_CATEGORY_UNCOND_BR:
		return jump(emulator, get(emulator, decoded, 0));
	case ZYDIS_CATEGORY_RET:
		return jump(emulator, pop(emulator));
	case ZYDIS_CATEGORY_SYSCALL:
	case ZYDIS_CATEGORY_INTERRUPT:
	case ZYDIS_CATEGORY_STRINGOP:
		return false;
	case ZYDIS_CATEGORY_SETCC:
		set(emulator, decoded, 0, condition(emulator, is));
		return true;
	case ZYDIS_CATEGORY_CMOV:
		value = condition(emulator, is);
		set(emulator, decoded, 0,
		    value.known ? get(emulator, decoded, value.value) : UNKNOWN);
		return true;
	default:
		break;
	}
	const ZydisAccessedFlags *flags = is->cpu_flags;
	if (flags)
		emulator->known_flags &=
			~(flags->modified | flags->set_0 | flags->set_1 | flags->undefined);
	if (run_move(emulator, decoded) || run_arithmetic(emulator, decoded))
		return true;
	// Memory goes first, while the registers that make its address are still known.
	for (int of_memory = 1; of_memory >= 0; of_memory--)
		for (size_t i = 0; i < is->operand_count; i++)
			if ((decoded->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
			    (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY) == of_memory)
				set(emulator, decoded, i, UNKNOWN);
	return true;
}
