// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/symtab.h"

#include "libop/base/sort.h"

// Prefers `malloc` to `__libc_malloc`: the name that people call.
static bool better_name(const struct symbol *a, const struct symbol *b)
{
	int order = compare_u64(b->sized, a->sized);
	if (!order)
		order = compare_u64(strspn(a->name, "_"), strspn(b->name, "_"));
	if (!order)
		order = compare_u64(a->rank, b->rank);
	if (!order)
		order = compare_u64(strlen(a->name), strlen(b->name));
	return (order ? order : strcmp(a->name, b->name)) < 0;
}

void symtab_sort(symtab *table)
{
	vec_sort_by_key(table);
	size_t kept = 0;
	vec_each (symbol, table) {
		struct symbol *last = kept ? &table->at[kept - 1] : NULL;
		if (last && last->start == symbol->start) {
			if (better_name(symbol, last))
				*last = *symbol;
			continue;
		}
		if (last && last->sized && !symbol->sized &&
		    symbol->start - last->start < last->size)
			continue; // a label within a function
		if (last && !last->sized)
			last->size = MIN(last->size, symbol->start - last->start);
		table->at[kept++] = *symbol;
	}
	table->count = kept;
}

const struct symbol *symtab_find(const symtab *table, uint64_t address)
{
	// Assembly may nest a few entry points within a function.
	size_t index = vec_count_up_to(table, address);
	for (int tries = 0; index && tries < 4; tries++) {
		const struct symbol *symbol = &table->at[--index];
		if (address - symbol->start < symbol->size)
			return symbol;
	}
	return NULL;
}
