// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/tally.h"

enum { FIRST_SHIFT = 64 - 10 };

void tally_init(struct tally_table *tally, size_t limit, tally_shortener *shorten, void *argument)
{
	*tally = (struct tally_table){
		.limit = limit, .shift = FIRST_SHIFT, .shorten = shorten, .argument = argument};
	tally->rows = alloc_touched_zeros(tally_capacity(tally), sizeof(*tally->rows));
	tally->recent = xcalloc(1 << TALLY_RECENT_BITS, sizeof(*tally->recent));
}

void tally_deinit(struct tally_table *tally)
{
	free(take(tally->rows));
	free(take(tally->recent));
}

static uint64_t hash_of(struct tally_key key)
{
	return tally_hash(map_key(key.earlier, key.context), map_key(key.object, key.metric));
}

static void merge(struct tally_table *tally, const struct tally_item *item, uint64_t hash)
{
	size_t index = hash >> tally->shift;
	while (tally->rows[index].key.metric &&
	       memcmp(&tally->rows[index].key, &item->key, sizeof(item->key)) != 0)
		index = (index + 1) & (tally_capacity(tally) - 1);
	struct tally_item *row = &tally->rows[index];
	tally->count += !row->key.metric;
	*row = (struct tally_item){item->key, row->count + item->count, row->weight + item->weight};
}

unsigned least_heavy_magnitude(const size_t counts[WEIGHT_MAGNITUDES], size_t most)
{
	unsigned least = WEIGHT_MAGNITUDES;
	for (size_t heavy = 0; least && (heavy += counts[least - 1]) <= most;)
		least--;
	return least;
}

static unsigned heavy_magnitude(const struct tally_table *tally, size_t most)
{
	size_t counts[WEIGHT_MAGNITUDES] = {0};
	for (size_t i = 0; i < tally_capacity(tally); i++)
		counts[weight_magnitude(tally->rows[i].weight)] += tally->rows[i].key.metric != 0;
	return least_heavy_magnitude(counts, most);
}

static void rebuild(struct tally_table *tally, unsigned shift, unsigned heavy, bool wholly)
{
	autofree struct tally_item *old = tally->rows;
	size_t capacity = tally_capacity(tally);
	tally->shift = shift;
	tally->count = 0;
	tally->rows = alloc_large_zeros(tally_capacity(tally), sizeof(*old));
	for (struct tally_item *item = old; item < old + capacity; item++) {
		if (!item->key.metric)
			continue;
		if (weight_magnitude(item->weight) < heavy)
			tally->shorten(tally->argument, &item->key, wholly);
		merge(tally, item, hash_of(item->key));
	}
}

static void insert(struct tally_table *tally, const struct tally_item *item, uint64_t hash)
{
	if (!item->key.metric)
		return;
	merge(tally, item, hash);
	if (tally->count > tally->limit) {
		for (int wholly = 0; wholly < 2 && tally->count > tally->limit / 2; wholly++)
			rebuild(tally, tally->shift, heavy_magnitude(tally, tally->limit / 8),
				wholly);
		tally->limit = MAX(tally->limit, tally->count * 2);
	} else if (tally->count * 2 > tally_capacity(tally)) {
		rebuild(tally, tally->shift - 1, 0, false);
	}
}

void tally_add(struct tally_table *tally, struct tally_key key, uint64_t count, uint64_t weight)
{
	__auto_type waiting = &tally->queue[tally->next++ % TALLY_QUEUE];
	insert(tally, &waiting->item, waiting->hash);
	waiting->item = (struct tally_item){key, count, weight};
	waiting->hash = hash_of(key);
	__builtin_prefetch(&tally->rows[waiting->hash >> tally->shift], 1);
}

static struct tally_key key_of(const struct tally_recent *recent)
{
	return (struct tally_key){recent->labels, recent->contexts, recent->contexts >> 32,
				  recent->labels >> 32};
}

void tally_evict(struct tally_table *tally, struct tally_recent *recent)
{
	if (recent->amount)
		tally_add(tally, key_of(recent), recent->amount, recent->amount);
	recent->amount = 0;
}

void tally_settle(struct tally_table *tally)
{
	for (size_t i = 0; i < 1 << TALLY_RECENT_BITS; i++)
		if (tally->recent[i].amount)
			tally_evict(tally, &tally->recent[i]);
	for (size_t i = 0; i < TALLY_QUEUE; i++)
		tally_add(tally, (struct tally_key){0}, 0, 0);
}

void tally_list(const struct tally_table *tally, tally_items *items)
{
	for (size_t i = 0; i < tally_capacity(tally); i++)
		if (tally->rows[i].key.metric)
			vec_push(items, tally->rows[i]);
	for (size_t i = 0; i < TALLY_QUEUE; i++)
		if (tally->queue[i].item.key.metric)
			vec_push(items, tally->queue[i].item);
	for (size_t i = 0; i < 1 << TALLY_RECENT_BITS; i++) {
		const struct tally_recent *recent = &tally->recent[i];
		if (recent->amount)
			vec_push(items, {key_of(recent), recent->amount, recent->amount});
	}
}
