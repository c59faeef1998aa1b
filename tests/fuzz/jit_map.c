// SPDX-License-Identifier: GPL-2.0-or-later
/* Input: a byte for how much the compiler writes at a time, and a JIT map. */
#include "libop/image/jit_map.h"

#include "libop/base/file.h"
#include "tests/fuzz/fuzz.h"

void fuzz_jit_map(struct cursor input)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	map.fd = file_from_memory(NULL, 0);
	size_t step = 16 * (cursor_uint(&input, 1) + 1), size = cursor_left(&input);
	for (size_t at = 0; at < size; at += step) {
		REQUIRE(file_write_at(map.fd, input.at + at, MIN(step, size - at), at));
		jit_map_refresh(&map, NULL, at + step >= size);
	}
	REQUIRE(map.consumed == size);
	vec_each (symbol, &map.symbols) {
		REQUIRE(*symbol->name && symtab_find(&map.symbols, symbol->start) == symbol);
		REQUIRE(symtab_find(&map.symbols, symbol->start + symbol->size - 1) == symbol);
	}
}
