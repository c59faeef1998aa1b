// SPDX-License-Identifier: GPL-2.0-or-later
/* Symbols by address. Add them, sort once, then look up. */
#pragma once

#include "libop/base/vec.h"

struct symbol {
	uint64_t start;
	uint64_t size;
	const char *name; // not owned; may end in "@VERSION"
	uint32_t rank;	  // among names for one address, the lowest is preferred
	bool sized;	  // otherwise `size` only says how far it may reach
};

typedef VEC(struct symbol) symtab;

// Keeps the best name for each address, and ends each unsized symbol at the next.
void symtab_sort(symtab *table);
// NULL if no symbol covers the address.
const struct symbol *symtab_find(const symtab *table, uint64_t address);
