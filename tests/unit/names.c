// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/demangle.h"
#include "libop/image/jit_map.h"
#include "tests/unit/suites.h"

START_TEST(names_demangle)
{
	static const struct {
		enum demangle style;
		const char *name, *text;
	} cases[] = {
		{DEMANGLE_NORMAL, "_ZN12_GLOBAL__N_14stepEi", "(anonymous namespace)::step(int)"},
		{DEMANGLE_PLAIN, "_ZN4mill5grindEl.cold", "mill::grind"},
		{DEMANGLE_NORMAL, "_ZN4mill5grindEl.llvm.123", "mill::grind(long)"},
		{DEMANGLE_NORMAL, "_Znwm@plt", "operator new(unsigned long)@plt"},
		{DEMANGLE_NORMAL, "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
		{DEMANGLE_NORMAL, "_RNvNtCs1234_4mill5wheel4turn.llvm.99", "mill::wheel::turn"},
		{DEMANGLE_SMART,
		 "_Z1fSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE",
		 "f(std::vector<std::string>)"},
		{DEMANGLE_NONE, "_Z1fv", "_Z1fv"},
		{DEMANGLE_NORMAL, "_Zebra", "_Zebra"},
		{DEMANGLE_NORMAL, "i", "i"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *text = demangle(cases[i].name, cases[i].style);
		ck_assert_str_eq(text, cases[i].text);
	}
}

START_TEST(long_names_demangle)
{
	char word[4097] = {0};
	memset(word, 'x', sizeof(word) - 1);
	autofree char *name = format_text("_ZN4mill4096%sEv", word),
		      *text = demangle(name, DEMANGLE_PLAIN);
	ck_assert(starts_with(text, "mill::"));
	ck_assert_str_eq(text + strlen("mill::"), word);
}

static const char *name_at(const symtab *table, uint64_t address)
{
	const struct symbol *symbol = symtab_find(table, address);
	return symbol ? symbol->name : "";
}

START_TEST(symbols_do_not_reach_past_their_size)
{
	autovec symtab table = {0};
	vec_push(&table, {0x100, 0x10, "__libc_malloc", 0, true});
	vec_push(&table, {0x100, 0x10, "malloc", 1, true});
	vec_push(&table, {0x108, 0x1000, "label", 2, false});
	vec_push(&table, {0x200, 0x1000, "assembly", 2, false});
	vec_push(&table, {0x300, 0x10, "next", 0, true});
	symtab_sort(&table);
	ck_assert_str_eq(name_at(&table, 0x10f), "malloc");
	ck_assert_str_eq(name_at(&table, 0x110), "");
	ck_assert_str_eq(name_at(&table, 0x2ff), "assembly");
	ck_assert_str_eq(name_at(&table, 0x310), "");
}

START_TEST(jit_maps_read_as_they_are_typed)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	char first[] = "1000 20 old\r\n\r\n  0x2000\t0X10  LazyCompile: é f \r\nrubbish\n3000 10\n",
	     second[] = "1010 20 new";
	jit_map_parse(&map, first);
	ck_assert_str_eq(name_at(&map.symbols, 0x101f), "old");
	ck_assert_str_eq(name_at(&map.symbols, 0x2000), "LazyCompile: é f");
	ck_assert_uint_eq(map.symbols.count, 2);
	jit_map_parse(&map, second);
	ck_assert_str_eq(name_at(&map.symbols, 0x101f), "new [or old]");
	ck_assert_str_eq(name_at(&map.symbols, 0x1000), "");
}

Suite *names_suite(void)
{
	return SUITE("names", names_demangle, long_names_demangle,
		     symbols_do_not_reach_past_their_size, jit_maps_read_as_they_are_typed);
}
