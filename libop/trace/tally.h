// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The amounts of metrics, by context, earlier context and data object. When there are too many,
 * the lighter ones are merged into those of their instructions, without callers; and the lightest
 * pairs lose their earlier context.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/base/vec.h"
#include "libop/trace/oplens.h"

struct tally_key {
	oplens_metric metric; // 0 in a free row
	oplens_context context, earlier;
	oplens_object object;
};

struct tally_item {
	struct tally_key key;
	uint64_t count, weight;
};

typedef VEC(struct tally_item) tally_items;

enum { TALLY_QUEUE = 16, TALLY_RECENT_BITS = 14, WEIGHT_MAGNITUDES = 65 };

struct tally_recent {
	uint64_t contexts, labels; // a key, in two halves
	uint64_t amount;
};

// Takes the callers from a key's contexts, and with `wholly` all that is known of the earlier one.
typedef void tally_shortener(void *argument, struct tally_key *key, bool wholly);

struct tally_table {
	struct tally_recent *recent; // a cache in front of the rows
	struct tally_item *rows;
	size_t count, limit;
	unsigned shift;
	// Additions wait here while their rows are fetched into the cache.
	struct {
		struct tally_item item;
		uint64_t hash;
	} queue[TALLY_QUEUE];
	size_t next;
	tally_shortener *shorten;
	void *argument;
};

void tally_init(struct tally_table *tally, size_t limit, tally_shortener *shorten, void *argument);
void tally_deinit(struct tally_table *tally);
// Adds what is waiting.
void tally_settle(struct tally_table *tally);
void tally_add(struct tally_table *tally, struct tally_key key, uint64_t count, uint64_t weight);
void tally_evict(struct tally_table *tally, struct tally_recent *recent);

// Appends all that it holds or is to add, and changes nothing. A key may come more than once.
void tally_list(const struct tally_table *tally, tally_items *items);

static inline unsigned weight_magnitude(uint64_t weight)
{
	return weight ? 64 - __builtin_clzll(weight) : 0;
}

// Given how many weights have each magnitude, the least that no more than `most` of them reach.
unsigned least_heavy_magnitude(const size_t counts[WEIGHT_MAGNITUDES], size_t most);

static inline size_t tally_capacity(const struct tally_table *tally)
{
	return (size_t)1 << (64 - tally->shift);
}

static inline uint64_t tally_hash(uint64_t contexts, uint64_t labels)
{
	return (contexts + labels * 0x51ed27) * 0x9e3779b97f4a7c15;
}

// Adds to both the count and the weight.
static inline __attribute__((always_inline)) void tally_count(struct tally_table *tally,
							      struct tally_key key, uint64_t amount)
{
	uint64_t contexts = map_key(key.earlier, key.context),
		 labels = map_key(key.object, key.metric);
	struct tally_recent *recent =
		&tally->recent[tally_hash(contexts, labels) >> (64 - TALLY_RECENT_BITS)];
	if (__builtin_expect(recent->contexts != contexts || recent->labels != labels, 0)) {
		tally_evict(tally, recent);
		*recent = (struct tally_recent){contexts, labels, 0};
	}
	recent->amount += amount;
}
