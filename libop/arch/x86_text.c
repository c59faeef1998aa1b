// SPDX-License-Identifier: GPL-2.0-or-later
/* Instructions in words. */
#include "libop/arch/x86_decode.h"
#include "libop/arch/x86_traits.h"

char *arch_disassemble(const struct arch *arch, const uint8_t *code, size_t size, uint64_t address)
{
	struct instruction decoded;
	ZydisFormatter formatter;
	char text[256];
	ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
	const ZydisFormatterProperty paddings[] = {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
						   ZYDIS_FORMATTER_PROP_DISP_PADDING,
						   ZYDIS_FORMATTER_PROP_IMM_PADDING};
	for (size_t i = 0; i < ARRAY_SIZE(paddings); i++)
		ZydisFormatterSetProperty(&formatter, paddings[i], ZYDIS_PADDING_DISABLED);
	return decode(arch, code, size, &decoded) &&
			       ZYAN_SUCCESS(ZydisFormatterFormatInstruction(
				       &formatter, &decoded.is, decoded.operands,
				       decoded.is.operand_count_visible, text, sizeof(text),
				       address, NULL))
		       ? xstrdup(text)
		       : NULL;
}

const char *arch_extension(const uint8_t *code, size_t size)
{
	struct instruction decoded;
	if (!decode(&arch_64, code, size, &decoded) ||
	    starts_with(ZydisMnemonicGetString(decoded.is.mnemonic), "ud") ||
	    (decoded.is.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED))
		return NULL;
	return ZydisISAExtGetString(decoded.is.meta.isa_ext);
}
