// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/access.h"
#include "libop/attribute/heap.h"
#include "tests/unit/suites.h"

START_TEST(heap_agrees_with_a_list)
{
	enum { PLACES = 64 };
	struct heap *heap = heap_create();
	struct heap_block model[PLACES] = {0};
	uint64_t seed = 3;
	for (uint32_t turn = 1; turn < 20000; turn++) {
		uint64_t place = next_random(&seed) % PLACES;
		struct heap_block *block = &model[place];
		if (block->site)
			ck_assert_uint_eq(heap_remove(heap, block->start).size, block->size);
		*block = (struct heap_block){
			((place + 1) << 36) + next_random(&seed) % (1 << 20) * 8,
			next_random(&seed) % (UINT64_C(1) << next_random(&seed) % 35), turn};
		heap_add(heap, *block);
		block = &model[next_random(&seed) % PLACES];
		const uint64_t offsets[] = {-1, 0, block->size / 2, block->size - 1, block->size};
		for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
			if (heap_find(heap, block->start + offsets[i]).site !=
			    (offsets[i] < block->size ? block->site : 0))
				ck_abort_msg("turn %u", turn);
	}
	heap_unref(heap);
}

enum { ZERO_FLAG = 1 << 6, NO_ACCESS = -1, UNSURE = -2 };

static const struct {
	const char *code;
	size_t size;
	uint64_t sampled, flags;
	int outcome;
} cases[] = {
	// mov 8(%rdi,%rsi,8),%rax; ret
	{"\x48\x8b\x44\xf7\x08\xc3", 6, 5, 0, ADDRESS_EXACT},
	// mov (%rdi,%rax,8),%rax; ret
	{"\x48\x8b\x04\xc7\xc3", 5, 4, 0, ADDRESS_IN_ARRAY},
	// mov (%rax),%rax; ret
	{"\x48\x8b\x00\xc3", 4, 3, 0, ADDRESS_LOST},
	// lea (%rdi,%rsi),%rax; mov (%rax),%rax; ret
	{"\x48\x8d\x04\x37\x48\x8b\x00\xc3", 8, 7, 0, ADDRESS_EXACT},
	// 0: mov (%rax),%rax; test %rax,%rax; jne 0; ret
	{"\x48\x8b\x00\x48\x85\xc0\x75\xf8\xc3", 9, 3, 0, ADDRESS_NEXT_NODE},
	// lea (%rdi),%rax; ret
	{"\x48\x8d\x07\xc3", 4, 3, 0, NO_ACCESS},
	// je 1; mov (%rdi),%rax; 1: ret
	{"\x74\x03\x48\x8b\x07\xc3", 6, 5, 0, ADDRESS_EXACT},
	{"\x74\x03\x48\x8b\x07\xc3", 6, 5, ZERO_FLAG, UNSURE},
};

START_TEST(stalled_access_is_found)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree struct listing *listing =
			listing_create(0x1000, (const uint8_t *)cases[i].code, cases[i].size);
		autofree struct access_plan *plan =
			access_plan_create(listing, 0x1000 + cases[i].sampled);
		bool sure;
		const struct way *way = access_plan_choose(plan, cases[i].flags, &sure);
		ck_assert_msg((!way    ? NO_ACCESS
			       : !sure ? UNSURE
				       : (int)way->certainty) == cases[i].outcome,
			      "case %zu", i);
	}
}

Suite *data_suite(void)
{
	return SUITE("data", heap_agrees_with_a_list, stalled_access_is_found);
}
