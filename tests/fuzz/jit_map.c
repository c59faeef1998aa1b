// SPDX-License-Identifier: GPL-2.0-or-later
/* Input: a byte for how much the compiler writes at a time, and a JIT map. */
#include "libop/image/jit_map.h"

#include "libop/base/file.h"
#include "tests/fuzz/fuzz.h"

void fuzz_jit_map(struct cursor input)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	autoclose int fd = file_from_memory(NULL, 0);
	uint64_t addresses[] = {0x10, 0x1000, 0x1010, 0x2000};
	address_vec wanted = {addresses, ARRAY_SIZE(addresses), 0};
	map.whole_limit = 256;
	size_t step = 16 * (cursor_uint(&input, 1) + 1), size = cursor_left(&input);
	for (size_t at = 0; at < size; at += step) {
		REQUIRE(file_write_at(fd, input.at + at, MIN(step, size - at), at));
		jit_map_refresh(&map, fd, at + step >= size, &wanted);
	}
	REQUIRE(map.consumed == size);
	vec_each (symbol, &map.symbols) {
		REQUIRE(*symbol->name && symtab_find(&map.symbols, symbol->start) == symbol);
		REQUIRE(symtab_find(&map.symbols, symbol->start + symbol->size - 1) == symbol);
	}
}
