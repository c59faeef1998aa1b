// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The symbols of an ELF file, and the stubs of its procedure linkage table (PLT). A stub has no
 * symbol, so it is named after the function that it jumps to.
 */
#pragma once

#include "libop/image/elf_file.h"
#include "libop/image/symtab.h"

// Adds the file's code symbols, whose names last while it is open. True if it has a full table.
bool elf_symbols_add(const struct elf_file *file, symtab *table);
// The same for its variables.
bool elf_symbols_add_data(const struct elf_file *file, symtab *table);
// The address of a symbol of any kind in the full table, or 0.
uint64_t elf_symbols_address(const struct elf_file *file, const char *name);

enum { STUB_LIMIT = 32 };

struct stub {
	uint64_t start;
	size_t size;
	bool header; // the code that all lazily bound stubs jump to
	uint8_t code[STUB_LIMIT];
};

// The PLT stub at an address.
bool elf_stub_at(const struct elf_file *file, uint64_t address, struct stub *ret);
// The name of the function that a stub leads to, or NULL. `table` names the targets of ifuncs.
const char *elf_stub_target(const struct elf_file *file, const struct stub *stub,
			    const symtab *table);
