// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/unit_stack.h"
#include "tests/unit/suites.h"

// The most recent is last.
struct naive {
	uint32_t items[1 << 16];
	size_t count;
};

// Moves an item to the end, and returns the summed sizes of those that it passed.
static uint32_t naive_use(struct naive *stack, uint32_t item, uint32_t (*size_of)(uint32_t))
{
	uint32_t passed = 0;
	size_t at = stack->count;
	while (at && stack->items[at - 1] != item)
		passed += size_of(stack->items[--at]);
	if (at)
		memmove(stack->items + at - 1, stack->items + at,
			(stack->count-- - at) * sizeof(item));
	stack->items[stack->count++] = item;
	return at ? passed + size_of(item) - 1 : LRU_COLD;
}

// Bin k has the distances below 2^k that no earlier bin has; first uses come after them all.
static unsigned naive_bin(uint32_t distance)
{
	unsigned bin = 0;
	while (distance >= UINT64_C(1) << bin)
		bin++;
	return distance == LRU_COLD ? REUSE_BINS : bin;
}

static uint32_t one(uint32_t item)
{
	(void)item;
	return 1;
}

static uint32_t varied(uint32_t item)
{
	return item * 37 % 100 + 1;
}

// Mostly a small number, so that every distance occurs.
static uint32_t skewed(uint64_t *seed, unsigned bits)
{
	return next_random(seed) % (2U << next_random(seed) % bits);
}

START_TEST(units_agree_with_a_naive_stack)
{
	uint64_t seed = 5;
	autofree struct naive *naive = xcalloc(1, sizeof(*naive));
	cleanup(unit_stack_deinit) struct unit_stack measured = {0}, counted = {0};
	uint64_t bins[REUSE_BINS + 1] = {0};
	for (int batch = 0; batch < 500; batch++) {
		uint32_t items[200];
		uint64_t units[ARRAY_SIZE(items)];
		// Units that differ only in high bits share a tag.
		for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
			items[i] = skewed(&seed, batch < 250 ? 8 : 12);
			units[i] = items[i] / 3 + ((uint64_t)(items[i] % 3) << 40);
		}
		unit_stack_count(&counted, units, ARRAY_SIZE(units));
		unit_stack_measure(&measured, units, ARRAY_SIZE(units));
		for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
			uint32_t distance = naive_use(naive, items[i], one);
			bins[naive_bin(distance)]++;
			if (units[i] != distance)
				ck_abort_msg("batch %d, use %zu", batch, i);
		}
	}
	uint64_t found[REUSE_BINS + 1];
	unit_stack_bins(&counted, found);
	ck_assert_mem_eq(bins, found, sizeof(bins));
}

START_TEST(sized_items_and_victims_agree_with_a_naive_stack)
{
	uint64_t seed = 6;
	autofree struct naive *naive = xcalloc(1, sizeof(*naive));
	cleanup(lru_deinit) struct lru lru = {.keeps_contexts = true};
	vec_extend(&lru.stamps, 1 << 13);
	for (int turn = 0; turn < 40000; turn++) {
		uint32_t item = skewed(&seed, turn < 10000 ? 4 : 13), size = varied(item);
		lru_prepare(&lru, size);
		if (lru_use(&lru.core, item, size, item * 128 + 1) !=
		    naive_use(naive, item, varied))
			ck_abort_msg("the distance at turn %d", turn);
		uint32_t depth = next_random(&seed) % lru_depth(&lru.core), left = depth;
		size_t at = naive->count - 1;
		for (; left >= varied(naive->items[at]); at--)
			left -= varied(naive->items[at]);
		if (lru_context_at(&lru.core, depth) !=
		    naive->items[at] * 128 + varied(naive->items[at]) - left)
			ck_abort_msg("the victim at turn %d", turn);
	}
	ck_assert_uint_ge(lru.core.wide_levels, 2);
}

Suite *lru_suite(void)
{
	return SUITE("lru", units_agree_with_a_naive_stack,
		     sized_items_and_victims_agree_with_a_naive_stack);
}
