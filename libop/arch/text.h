// SPDX-License-Identifier: GPL-2.0-or-later
/* Instructions in words, spelt very nearly as objdump spells them. */
#pragma once

#include "libop/arch/arch.h"

enum syntax { SYNTAX_ATT, SYNTAX_INTEL };

enum reference {
	REFERENCE_NONE,
	REFERENCE_CODE, // the target of a jump or call, which ends the text
	REFERENCE_DATA, // an operand that is relative to the instruction pointer
};

struct instruction_text {
	char text[256];
	uint8_t length;
	bool calls; // a function or the kernel
	enum reference reference;
	uint64_t target;
};

// Bytes that are no instruction become "(bad)", one at a time.
void arch_describe(const struct arch *arch, enum syntax syntax, const uint8_t *code, size_t size,
		   uint64_t address, struct instruction_text *ret);
// As binutils calls the files of that ABI.
const char *arch_file_format(const struct arch *arch);
