// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/text.h"

#include <inttypes.h>

#include "libop/arch/traits.h"
#include "libop/arch/x86_decode.h"

enum { MNEMONIC_LIMIT = 32, OPERANDS_LIMIT = 192 };

static ZydisFormatter formatter_for(enum syntax syntax)
{
	ZydisFormatter formatter;
	ZydisFormatterInit(&formatter, syntax == SYNTAX_ATT ? ZYDIS_FORMATTER_STYLE_ATT
							    : ZYDIS_FORMATTER_STYLE_INTEL);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
	const ZydisFormatterProperty paddings[] = {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
						   ZYDIS_FORMATTER_PROP_ADDR_PADDING_RELATIVE,
						   ZYDIS_FORMATTER_PROP_DISP_PADDING,
						   ZYDIS_FORMATTER_PROP_IMM_PADDING};
	for (size_t i = 0; i < ARRAY_SIZE(paddings); i++)
		ZydisFormatterSetProperty(&formatter, paddings[i], ZYDIS_PADDING_DISABLED);
	return formatter;
}

static bool format(const ZydisFormatter *formatter, const struct instruction *decoded,
		   uint64_t address, char text[OPERANDS_LIMIT])
{
	return ZYAN_SUCCESS(ZydisFormatterFormatInstruction(
		formatter, &decoded->is, decoded->operands, decoded->is.operand_count_visible, text,
		OPERANDS_LIMIT, address, NULL));
}

char *arch_disassemble(const struct arch *arch, const uint8_t *code, size_t size, uint64_t address)
{
	struct instruction decoded;
	ZydisFormatter formatter = formatter_for(SYNTAX_ATT);
	char text[OPERANDS_LIMIT];
	return decode(arch, code, size, &decoded) && format(&formatter, &decoded, address, text)
		       ? xstrdup(text)
		       : NULL;
}

struct spelling {
	const char *zydis, *binutils;
};

static const char *respell(const struct spelling *list, size_t count, const char *word)
{
	for (size_t i = 0; i < count; i++)
		if (equal(word, list[i].zydis))
			return list[i].binutils;
	return word;
}

static char size_letter(const ZydisDecodedOperand *operand)
{
	return "bwlq"[__builtin_ctz(operand->size / 8 | 8)];
}

// AT&T's syntax gives the size of a memory operand where no register implies it.
static const char *size_suffix(const struct instruction *decoded, const char *name)
{
	static const char
		*const integers[] = {[1] = "b", [2] = "w", [4] = "l", [8] = "q", [10] = NULL},
		       *const x87_reals[] = {[4] = "s", [8] = "l", [10] = "t"},
		       *const x87_integers[] = {[2] = "s", [4] = "l", [8] = "ll", [10] = NULL};
	size_t bytes = 0;
	bool has_register = false;
	for (size_t i = 0; i < decoded->is.operand_count_visible; i++) {
		const ZydisDecodedOperand *operand = &decoded->operands[i];
		bytes = operand->type == ZYDIS_OPERAND_TYPE_MEMORY ? operand->size / 8 : bytes;
		has_register |= operand->type == ZYDIS_OPERAND_TYPE_REGISTER;
	}
	const char *const *suffixes = NULL;
	switch (decoded->is.meta.category) {
	case ZYDIS_CATEGORY_SHIFT:
	case ZYDIS_CATEGORY_ROTATE:
		suffixes = decoded->is.operand_count_visible < 3 ? integers : NULL;
		break;
	case ZYDIS_CATEGORY_BINARY:
	case ZYDIS_CATEGORY_LOGICAL:
	case ZYDIS_CATEGORY_DATAXFER:
	case ZYDIS_CATEGORY_BITBYTE:
	case ZYDIS_CATEGORY_WIDENOP:
		suffixes = has_register ? NULL : integers;
		break;
	case ZYDIS_CATEGORY_X87_ALU:
		suffixes = name[1] == 'i' ? x87_integers : name[1] == 'b' ? NULL : x87_reals;
		break;
	default:
		suffixes = strstr(name, "si2s") || equal(name, "crc32") ? integers : NULL;
	}
	return suffixes && bytes < ARRAY_SIZE(integers) && suffixes[bytes] ? suffixes[bytes] : "";
}

static const char *att_name(const struct instruction *decoded, const char *name)
{
	static const struct spelling widenings[] = {{"cbw", "cbtw"},  {"cwde", "cwtl"},
						    {"cdqe", "cltq"}, {"cwd", "cwtd"},
						    {"cdq", "cltd"},  {"cqo", "cqto"}};
	// Where these write to another register than st(0), AT&T's names are the other way round.
	static const struct spelling reversals[] = {
		{"fsub", "fsubr"}, {"fsubr", "fsub"}, {"fsubp", "fsubrp"}, {"fsubrp", "fsubp"},
		{"fdiv", "fdivr"}, {"fdivr", "fdiv"}, {"fdivp", "fdivrp"}, {"fdivrp", "fdivp"}};
	const ZydisDecodedInstruction *is = &decoded->is;
	if (is->meta.category == ZYDIS_CATEGORY_X87_ALU && is->raw.modrm.mod == 3 &&
	    is->opcode != 0xd8)
		return respell(reversals, ARRAY_SIZE(reversals), name);
	return respell(widenings, ARRAY_SIZE(widenings), name);
}

static void spell_mnemonic(const struct instruction *decoded, enum syntax syntax,
			   char ret[MNEMONIC_LIMIT])
{
	static const struct spelling conditions[] = {{"z", "e"},   {"nz", "ne"}, {"nb", "ae"},
						     {"nbe", "a"}, {"nl", "ge"}, {"nle", "g"}};
	const char *name = ZydisMnemonicGetString(decoded->is.mnemonic);
	ZydisInstructionCategory category = decoded->is.meta.category;
	int stem = category == ZYDIS_CATEGORY_COND_BR ? 1
		   : category == ZYDIS_CATEGORY_SETCC ? 3
		   : category == ZYDIS_CATEGORY_CMOV  ? 4
						      : 0;
	if (stem)
		snprintf(ret, MNEMONIC_LIMIT, "%.*s%s", stem, name,
			 respell(conditions, ARRAY_SIZE(conditions), name + stem));
	else if (decoded->is.raw.imm[0].size == 64 || decoded->is.raw.disp.size == 64)
		snprintf(ret, MNEMONIC_LIMIT, "%sabs", name);
	else if (syntax == SYNTAX_INTEL)
		snprintf(ret, MNEMONIC_LIMIT, "%s", name);
	else if (starts_with(name, "movzx") || starts_with(name, "movsx"))
		snprintf(ret, MNEMONIC_LIMIT, "%.4s%c%c", name, size_letter(&decoded->operands[1]),
			 size_letter(&decoded->operands[0]));
	else
		snprintf(ret, MNEMONIC_LIMIT, "%s%s", att_name(decoded, name),
			 size_suffix(decoded, name));
}

static void find_reference(const struct instruction *decoded, uint64_t address,
			   struct instruction_text *ret)
{
	for (size_t i = 0; i < decoded->is.operand_count_visible; i++) {
		const ZydisDecodedOperand *operand = &decoded->operands[i];
		bool code = operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
			    operand->imm.is_relative,
		     data = operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
			    operand->mem.base == ZYDIS_REGISTER_RIP;
		ZyanU64 target;
		if ((code || data) && ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&decoded->is, operand,
									    address, &target))) {
			ret->reference = code ? REFERENCE_CODE : REFERENCE_DATA;
			ret->target = target;
		}
	}
}

// Those after a comma, or before a mask.
static void drop_spaces(char *text)
{
	char *to = text;
	for (const char *at = text; *at; at++)
		if (*at != ' ' || (at[1] != '{' && (to == text || to[-1] != ',')))
			*to++ = *at;
	*to = 0;
}

void arch_describe(const struct arch *arch, enum syntax syntax, const uint8_t *code, size_t size,
		   uint64_t address, struct instruction_text *ret)
{
	*ret = (struct instruction_text){.text = "(bad)", .length = 1};
	struct instruction decoded;
	if (!decode(arch, code, size, &decoded))
		return;
	// The register of a long no-op is only part of its encoding.
	if (decoded.is.mnemonic == ZYDIS_MNEMONIC_NOP)
		decoded.is.operand_count_visible = MIN(decoded.is.operand_count_visible, 1);
	ZydisFormatter formatter = formatter_for(syntax);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL,
				  ZYAN_TRUE);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_FORCE_SIZE,
				  syntax == SYNTAX_INTEL);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_IMM_SIGNEDNESS,
				  ZYDIS_SIGNEDNESS_UNSIGNED);
	char prefixes[OPERANDS_LIMIT], mnemonic[MNEMONIC_LIMIT], target[24];
	if (!format(&formatter, &decoded, address, prefixes))
		return;
	char *operands = strstr(prefixes, ZydisMnemonicGetString(decoded.is.mnemonic));
	while (operands && operands > prefixes && operands[-1] != ' ')
		operands--;
	operands = operands ? operands : prefixes;
	*strsep(&operands, " ") = 0;
	spell_mnemonic(&decoded, syntax, mnemonic);

	ZydisInstructionCategory category = decoded.is.meta.category;
	ret->length = decoded.is.length;
	ret->calls = category == ZYDIS_CATEGORY_CALL || category == ZYDIS_CATEGORY_SYSCALL ||
		     category == ZYDIS_CATEGORY_INTERRUPT;
	find_reference(&decoded, address, ret);
	if (ret->reference == REFERENCE_CODE) {
		snprintf(target, sizeof(target), "%" PRIx64, ret->target);
		operands = target;
	}
	if (operands)
		drop_spaces(operands);
	bool star = syntax == SYNTAX_ATT && ret->reference != REFERENCE_CODE && operands &&
		    *operands != '*' && *operands != '$' &&
		    (category == ZYDIS_CATEGORY_CALL || category == ZYDIS_CATEGORY_UNCOND_BR);
	int length = snprintf(ret->text, sizeof(ret->text), "%s%s", prefixes, mnemonic);
	if (operands)
		snprintf(ret->text + length, sizeof(ret->text) - length, "%*s%s%s",
			 MAX(7 - length, 1), "", star ? "*" : "", operands);
}

const char *arch_file_format(const struct arch *arch)
{
	return arch->word == 8 ? "elf64-x86-64" : "elf32-i386";
}

const char *arch_extension(const uint8_t *code, size_t size)
{
	struct instruction decoded;
	if (!decode(&arch_native, code, size, &decoded) ||
	    starts_with(ZydisMnemonicGetString(decoded.is.mnemonic), "ud") ||
	    (decoded.is.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED))
		return NULL;
	return ZydisISAExtGetString(decoded.is.meta.isa_ext);
}
