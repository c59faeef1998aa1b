// SPDX-License-Identifier: GPL-2.0-or-later
// What the program's next instruction will do: its branch, and its one access to memory.
#include <linux/uaccess.h>

#include <asm/insn-eval.h>

#include "model.h"

enum { LOADS = 1, STORES = 2, UPDATES = LOADS | STORES };
enum { ONE_BYTE, MAP_0F, MAP_0F38, MAP_0F3A };

struct opcode {
	u8 map, byte;
	u8 extension; // in the ModRM byte
	int prefix;   // the last of 66, F3 and F2, as INAT_PFX_*
};

static struct opcode opcode_of(struct insn *insn)
{
	const u8 *bytes = insn->opcode.bytes;
	u8 length = insn->opcode.nbytes;
	struct opcode opcode = {.byte = bytes[length - 1],
				.extension = X86_MODRM_REG(insn->modrm.value),
				.prefix = insn_last_prefix_id(insn)};
	opcode.map = insn_is_avx(insn)	? insn_vex_m_bits(insn)
		     : length < 3	? length - 1
		     : bytes[1] == 0x38 ? MAP_0F38
					: MAP_0F3A;
	return opcode;
}

static int use_by_one_byte(struct opcode opcode)
{
	switch (opcode.byte) {
	case 0x00 ... 0x37: // arithmetic
		return opcode.byte & 2 ? LOADS : UPDATES;
	case 0x80 ... 0x83: // with a constant; 7 compares
		return opcode.extension == 7 ? LOADS : UPDATES;
	case 0x86 ... 0x87: // xchg
	case 0xc0 ... 0xc1: // shifts
	case 0xd0 ... 0xd3:
		return UPDATES;
	case 0x88 ... 0x89: // mov
	case 0xc6 ... 0xc7:
		return STORES;
	case 0x8d: // lea
		return 0;
	case 0xf6 ... 0xf7: // not, neg
		return opcode.extension / 2 == 1 ? UPDATES : LOADS;
	case 0xfe ... 0xff: // inc, dec
		return opcode.extension < 2 ? UPDATES : LOADS;
	default:
		return LOADS;
	}
}

static int use_by_two_bytes(struct opcode opcode)
{
	static const u8 vector_stores[] = {0x11, 0x13, 0x17, 0x29, 0x2b, 0x7f, 0xc3, 0xd6, 0xe7};
	static const u8 updates[] = {0xab, 0xb0, 0xb1, 0xb3, 0xbb, 0xc0, 0xc1, 0xc7};
	switch (opcode.byte) {
	case 0x0d: // prefetches and nops
	case 0x18 ... 0x1f:
		return 0;
	case 0x7e: // movd stores, and movq loads
		return opcode.prefix == INAT_PFX_REPE ? LOADS : STORES;
	case 0x90 ... 0x9f: // setcc
		return STORES;
	default:
		return memchr(vector_stores, opcode.byte, sizeof(vector_stores)) ? STORES
		       : memchr(updates, opcode.byte, sizeof(updates))		 ? UPDATES
										 : LOADS;
	}
}

static u8 width_of(struct insn *insn, struct opcode opcode)
{
	if (opcode.map == ONE_BYTE)
		return opcode.byte == 0x63 ? 4 : opcode.byte & 1 ? insn->opnd_bytes : 1;
	if (opcode.map == MAP_0F && (opcode.byte & 0xf6) == 0xb6) // movzx, movsx
		return 1 + (opcode.byte & 1);
	if (opcode.map == MAP_0F &&
	    (opcode.byte >> 4 == 4 || (opcode.byte >= 0xa0 && opcode.byte <= 0xc1)))
		return insn->opnd_bytes;
	bool is_scalar = opcode.map == MAP_0F && opcode.byte < 0x60;
	if (is_scalar && opcode.prefix >= INAT_PFX_REPE)
		return opcode.prefix == INAT_PFX_REPE ? 4 : 8;
	if (insn_is_avx(insn) && X86_VEX_L(insn->vex_prefix.bytes[insn->vex_prefix.nbytes - 1]))
		return 32;
	return 16;
}

static void set_access(struct instruction *ret, int use, u64 address, u8 width)
{
	ret->loads = use & LOADS;
	ret->stores = use & STORES;
	ret->address = address;
	ret->width = width;
}

static void decode_operand(struct insn *insn, struct opcode opcode, struct pt_regs *regs,
			   struct instruction *ret)
{
	// The kernel's evaluator looks for the high bits of register numbers in REX alone.
	if (insn->vex_prefix.nbytes == 3)
		insn_field_set(&insn->rex_prefix, 0x40 | (u8)~insn->vex_prefix.bytes[1] >> 5, 1);
	int use = opcode.map == ONE_BYTE ? use_by_one_byte(opcode)
		  : opcode.map == MAP_0F ? use_by_two_bytes(opcode)
					 : LOADS;
	set_access(ret, use, (u64)insn_get_addr_ref(insn, regs), width_of(insn, opcode));
	ret->locks = memchr(insn->prefixes.bytes, 0xf0, sizeof(insn->prefixes.bytes)) ||
		     (opcode.map == ONE_BYTE && opcode.byte >> 1 == 0x86 >> 1);
}

static void decode_implied_access(u8 byte, const struct pt_regs *regs, struct instruction *ret)
{
	switch (byte) {
	case 0x50 ... 0x57: // push
	case 0xe8:	    // call
		return set_access(ret, STORES, regs->sp - 8, 8);
	case 0x58 ... 0x5f: // pop
	case 0xc2 ... 0xc3: // ret
		return set_access(ret, LOADS, regs->sp, 8);
	case 0xa4 ... 0xa7:
	case 0xaa ... 0xaf:
		ret->is_string = true;
	}
}

static void decode_control(struct opcode opcode, struct instruction *ret)
{
	u8 byte = opcode.byte;
	if (opcode.map == MAP_0F) {
		ret->branches = byte >> 4 == 8;
		ret->enters_kernel = byte == 0x05 || byte == 0x34;
	} else if (opcode.map == ONE_BYTE) {
		ret->returns = byte == 0xc2 || byte == 0xc3;
		ret->branches = ret->returns || byte >> 4 == 7 || byte == 0xe8 || byte == 0xe9 ||
				byte == 0xeb || (byte >= 0xe0 && byte <= 0xe3) ||
				(byte == 0xff && opcode.extension >= 2 && opcode.extension <= 5);
		ret->enters_kernel = byte == 0xcc || byte == 0xcd;
	}
}

bool decode_instruction(struct pt_regs *regs, struct instruction *ret)
{
	u8 bytes[MAX_INSN_SIZE];
	struct insn insn;
	pagefault_disable();
	int size = insn_fetch_from_user_inatomic(regs, bytes);
	pagefault_enable();
	if (size <= 0 || !insn_decode_from_regs(&insn, regs, bytes, size))
		return false;
	*ret = (struct instruction){.ip = regs->ip, .length = insn.length};
	struct opcode opcode = opcode_of(&insn);
	decode_control(opcode, ret);
	if (insn.modrm.nbytes && X86_MODRM_MOD(insn.modrm.value) != 3)
		decode_operand(&insn, opcode, regs, ret);
	else if (opcode.map == ONE_BYTE)
		decode_implied_access(opcode.byte, regs, ret);
	return true;
}
