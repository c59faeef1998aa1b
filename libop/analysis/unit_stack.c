// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/unit_stack.h"

#include "libop/arch/vectors.h"

enum { UNITS_AT_ONCE = 1024 };

void unit_stack_deinit(struct unit_stack *stack)
{
	lru_deinit(&stack->lru);
	map_free(&stack->groups);
	free(take(stack->recent));
}

static __attribute__((noinline)) void find_group(struct unit_stack *stack, uint64_t group)
{
	if (!map_get(&stack->groups, group)) {
		map_put(&stack->groups, group, stack->lru.stamps.count + 1);
		vec_extend(&stack->lru.stamps, stack->lru.stamps.count + 64);
		stack->lru.core.stamps = stack->lru.stamps.at;
	}
	if (!stack->recent)
		stack->recent = xcalloc(RECENT_GROUPS, sizeof(*stack->recent));
	stack->recent[group % RECENT_GROUPS] =
		(struct recent_group){group + 1, map_get(&stack->groups, group) - 1};
}

LRU_INLINE uint32_t item_of(struct unit_stack *stack, uint64_t unit)
{
	if (__builtin_expect(!stack->recent ||
				     stack->recent[unit / 64 % RECENT_GROUPS].tag != unit / 64 + 1,
			     0))
		find_group(stack, unit / 64);
	return stack->recent[unit / 64 % RECENT_GROUPS].first + unit % 64;
}

uint32_t unit_stack_item(struct unit_stack *stack, uint64_t unit)
{
	return item_of(stack, unit);
}

// A unit comes to the front, in place of its deepest.
LRU_INLINE uint32_t exchange(struct unit_stack *stack, unsigned place, uint64_t unit)
{
	struct lru_core *lru = &stack->lru.core;
	uint32_t item = item_of(stack, unit), distance = lru_remove(lru, item, 1);
	if (stack->front[place])
		lru_push(lru, stack->items[place], 1, 0);
	stack->front[place] = unit + 1;
	stack->items[place] = item;
	return distance == LRU_COLD ? distance : distance + FRONT_UNITS;
}

typedef int8_t signed_lanes __attribute__((vector_size(16)));

static const byte_lanes positions = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Every lane of `lane` has the same position.
LRU_INLINE byte_lanes byte_lane_broadcast(byte_lanes from, byte_lanes lane)
{
#ifdef __clang__
	return (byte_lanes){0} + from[lane[0]];
#else
	return __builtin_shuffle(from, lane);
#endif
}

LRU_INLINE void use(struct unit_stack *stack, const uint64_t *units, uint64_t *distances,
		    size_t count)
{
	lru_prepare(&stack->lru, count);
	byte_lanes depths = *(byte_lanes *)stack->ranks ^ positions;
	short_lanes low = *(short_lanes *)stack->tags, high = *(short_lanes *)(stack->tags + 8);
	for (size_t i = 0; i < count; i++) {
		uint64_t key = units[i] + 1;
		uint16_t tag = key;
		unsigned matches = lanes_to_bits(
			lanes_narrow((short_lanes)(low == tag), (short_lanes)(high == tag)));
		while (matches && __builtin_expect(stack->front[__builtin_ctz(matches)] != key, 0))
			matches &= matches - 1;
		if (__builtin_expect(matches != 0, 1)) {
			byte_lanes position = (byte_lanes){0} + (uint8_t)__builtin_ctz(matches);
			byte_lanes depth = byte_lane_broadcast(depths, position);
			depths = (depths -
				  (byte_lanes)((signed_lanes)depths < (signed_lanes)depth)) &
				 (byte_lanes)(depths != depth);
			if (distances)
				distances[i] = depth[0];
			else
				stack->near[depth[0]]++;
			continue;
		}
		byte_lanes deepest = (byte_lanes)(depths == FRONT_UNITS - 1);
		short_lanes in_low, in_high;
		lanes_widen(deepest, &in_low, &in_high);
		low ^= (low ^ tag) & in_low;
		high ^= (high ^ tag) & in_high;
		depths = (depths + 1) & (FRONT_UNITS - 1);
		uint32_t distance = exchange(stack, __builtin_ctz(lanes_to_bits(deepest)), key - 1);
		if (distances)
			distances[i] = distance;
		else
			stack->bins[reuse_bin(distance)]++;
	}
	*(byte_lanes *)stack->ranks = depths ^ positions;
	*(short_lanes *)stack->tags = low;
	*(short_lanes *)(stack->tags + 8) = high;
}

HOT_LOOP static void count_some(struct unit_stack *stack, const uint64_t *units, size_t count)
{
	use(stack, units, NULL, count);
}

HOT_LOOP static void measure_some(struct unit_stack *stack, uint64_t *units, size_t count)
{
	if (units)
		use(stack, units, units, count);
}

void unit_stack_count(struct unit_stack *stack, const uint64_t *units, size_t count)
{
	for (size_t done = 0; done < count; done += UNITS_AT_ONCE)
		count_some(stack, units + done, MIN(count - done, UNITS_AT_ONCE));
}

void unit_stack_measure(struct unit_stack *stack, uint64_t *units, size_t count)
{
	for (size_t done = 0; done < count; done += UNITS_AT_ONCE)
		measure_some(stack, units + done, MIN(count - done, UNITS_AT_ONCE));
}

void unit_stack_bins(const struct unit_stack *stack, uint64_t ret[REUSE_BINS + 1])
{
	memcpy(ret, stack->bins, sizeof(stack->bins));
	for (unsigned place = 0; place < FRONT_UNITS; place++)
		ret[reuse_bin(place)] += stack->near[place];
}
