// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An LRU stack of lines or pages, and the counts of their distances. Most uses are of one of the
 * latest few units, which are kept apart in vector registers; the rest of the stack is an lru.
 */
#pragma once

#include "libop/analysis/lru.h"
#include "libop/base/map.h"
#include "libop/profile/profile.h"

enum { FRONT_UNITS = 16, RECENT_GROUPS = 1 << 10 };

// Zeroed, it is empty.
struct unit_stack {
	uint64_t front[FRONT_UNITS]; // units plus 1, in no order
	uint16_t tags[FRONT_UNITS];  // their low bits
	uint8_t ranks[FRONT_UNITS];  // each one's depth, xor its position
	uint32_t items[FRONT_UNITS]; // in the lru
	struct lru lru;
	struct map groups; // 64 adjacent units, to the first of their items plus 1
	struct recent_group {
		uint64_t tag; // the group plus 1
		uint32_t first;
	} * recent;
	uint64_t near[FRONT_UNITS];    // by distance
	uint64_t bins[REUSE_BINS + 1]; // the last has first uses
};

void unit_stack_deinit(struct unit_stack *stack);
uint32_t unit_stack_item(struct unit_stack *stack, uint64_t unit);
void unit_stack_count(struct unit_stack *stack, const uint64_t *units, size_t count);
// Counts nothing, and replaces each unit by its distance.
void unit_stack_measure(struct unit_stack *stack, uint64_t *units, size_t count);
// The counts so far, those of uses in the front included.
void unit_stack_bins(const struct unit_stack *stack, uint64_t ret[REUSE_BINS + 1]);
