// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/sizing.h"
#include "libop/base/intern.h"
#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/report/view.h"
#include "libop/unwind/walk.h"
#include "tests/unit/suites.h"

START_TEST(map_agrees_with_an_array)
{
	cleanup(map_free) struct map map = {0};
	uint64_t model[512] = {0}, seed = 1;
	for (int turn = 0; turn < 50000; turn++) {
		uint64_t key = next_random(&seed) % 512;
		model[key] = next_random(&seed) % 3 ? turn + 1 : 0;
		if (model[key])
			map_put(&map, key << 20, model[key]);
		else
			map_remove(&map, key << 20);
		key = next_random(&seed) % 512;
		if (map_get(&map, key << 20) != model[key])
			ck_abort_msg("turn %d", turn);
	}
}

START_TEST(interning_gives_dense_stable_ids)
{
	cleanup(strtab_deinit) struct strtab strings;
	strtab_init(&strings);
	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t i = 1; i < 2000; i++) {
			autofree char *text = format_text("name %u", i);
			ck_assert_uint_eq(strtab_add(&strings, text), i);
		}
	}
	ck_assert_uint_eq(strtab_add(&strings, ""), 0);
	ck_assert_uint_eq(strtab_add_bytes(&strings, "name 123", 7), 12);
}

START_TEST(sorting_is_stable)
{
	autovec VEC(struct { uint64_t key, position; }) items = {0};
	uint64_t seed = 2;
	for (uint64_t i = 0; i < 3000; i++)
		vec_push(&items, {next_random(&seed) & 0x8300000000010003, i});
	vec_sort_by_key(&items);
	for (size_t i = 1; i < items.count; i++)
		ck_assert(items.at[i - 1].key < items.at[i].key ||
			  (items.at[i - 1].key == items.at[i].key &&
			   items.at[i - 1].position < items.at[i].position));
}

START_TEST(text_stays_text)
{
	static const struct {
		enum escape escape;
		const char *text, *escaped;
	} cases[] = {
		{ESCAPE_TERMINAL, "a\033[2J\n\xc2\x9b\xff é", "a\\x1b[2J\\x0a\\xc2\\x9b\\xff é"},
		{ESCAPE_FOLDED, "[u8; 4]\n", "[u8: 4]\\x0a"},
		{ESCAPE_CSV, "=f(\"a\",b)", "\"'=f(\"\"a\"\",b)\""},
		{ESCAPE_JSON, "\"\\\n\xff", "\"\\\"\\\\\\u000a\\\\xff\""},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *escaped = text_escape(cases[i].text, cases[i].escape);
		ck_assert_str_eq(escaped, cases[i].escaped);
	}
}

START_TEST(percentages_take_seven_characters)
{
	static const struct {
		double value;
		const char *text;
	} cases[] = {{0, "      0"},
		     {100, "100.000"},
		     {99.99999, "100.000"},
		     {5.5, " 5.5000"},
		     {0.000084, "8.4e-05"}};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char text[16];
		view_percent(text, cases[i].value);
		ck_assert_str_eq(text, cases[i].text);
	}
}

START_TEST(copies_shrink_to_what_the_ring_carries)
{
	ck_assert_uint_eq(sizing_ring(997, 2), 4 << 20);
	ck_assert_uint_le(sizing_ring(30000, 256) * 256, 1 << 30);
	ck_assert_uint_eq(sizing_stack_copy(4 << 20, (double[]){997}, 1, 0), STACK_COPY_LIMIT);
	ck_assert_uint_ge((512 << 10) / sizing_stack_copy(512 << 10, (double[]){997}, 1, 0), 20);
	// A frequent event does not cost a rare one its stacks.
	double rates[] = {997, 200000};
	ck_assert_uint_eq(sizing_stack_copy(4 << 20, rates, 2, 0), STACK_COPY_LIMIT);
	ck_assert_uint_le(sizing_stack_copy(4 << 20, rates, 2, 1), 512);
}

Suite *base_suite(void)
{
	return SUITE("base", map_agrees_with_an_array, interning_gives_dense_stable_ids,
		     sorting_is_stable, text_stays_text, percentages_take_seven_characters,
		     copies_shrink_to_what_the_ring_carries);
}
