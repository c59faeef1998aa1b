// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The amounts of metrics, by context, earlier context and data object. When there are too many,
 * the lighter ones are merged into those of their instructions, without callers.
 */
#pragma once

#include "libop/base/map.h"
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

enum { TALLY_QUEUE = 16 };

struct tally_table {
	struct tally_item *rows;
	size_t count, limit;
	unsigned shift;
	// Additions wait here while their rows are fetched into the cache.
	struct {
		struct tally_item item;
		uint64_t hash;
	} queue[TALLY_QUEUE];
	size_t next;
	oplens_context (*shorten)(void *argument, oplens_context context);
	void *argument;
};

void tally_init(struct tally_table *tally, size_t limit,
		oplens_context (*shorten)(void *argument, oplens_context context), void *argument);
void tally_deinit(struct tally_table *tally);
// Adds what is waiting.
void tally_settle(struct tally_table *tally);
void tally_insert(struct tally_table *tally, const struct tally_item *item, uint64_t hash);

static inline size_t tally_capacity(const struct tally_table *tally)
{
	return (size_t)1 << (64 - tally->shift);
}

static inline uint64_t tally_hash(struct tally_key key)
{
	return map_key(key.context, key.metric) * 0x9e3779b97f4a7c15 +
	       map_key(key.object, key.earlier) * 0xd6e8feb86659fd93;
}

static inline void tally_add(struct tally_table *tally, struct tally_key key, uint64_t count,
			     uint64_t weight)
{
	__auto_type waiting = &tally->queue[tally->next++ % TALLY_QUEUE];
	struct tally_item *row = &tally->rows[waiting->hash >> tally->shift];
	if (__builtin_expect(memcmp(&row->key, &waiting->item.key, sizeof(key)) == 0, 1)) {
		row->count += waiting->item.count;
		row->weight += waiting->item.weight;
	} else {
		tally_insert(tally, &waiting->item, waiting->hash);
	}
	waiting->item = (struct tally_item){key, count, weight};
	waiting->hash = tally_hash(key);
	__builtin_prefetch(&tally->rows[waiting->hash >> tally->shift], 1);
}
