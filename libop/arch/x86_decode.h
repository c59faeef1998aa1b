// SPDX-License-Identifier: GPL-2.0-or-later
/* Zydis, as the files of this directory use it. */
#pragma once

#include <Zydis/Zydis.h>

#include "libop/arch/arch.h"

struct instruction {
	ZydisDecodedInstruction is;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static inline ZydisDecoder decoder_for(const struct arch *arch)
{
	ZydisDecoder decoder;
	if (arch->word == 8)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	else
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
	return decoder;
}

static inline bool decode(const struct arch *arch, const uint8_t *code, size_t size,
			  struct instruction *ret)
{
	ZydisDecoder decoder = decoder_for(arch);
	return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &ret->is, ret->operands));
}
