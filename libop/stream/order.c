// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/order.h"

#include "libop/base/sort.h"

enum { SPARE_BLOCKS = 64 };

static struct record_block *take_spare(struct block_pool *pool)
{
	if (!pool->spare)
		pool->spare = atomic_exchange(&pool->returned, NULL);
	struct record_block *block = pool->spare;
	if (block) {
		pool->spare = block->next;
		pool->count--;
	}
	return block;
}

void block_pool_deinit(struct block_pool *pool)
{
	for (struct record_block *block; (block = take_spare(pool));)
		free(block);
}

static uint8_t *block_reserve(struct block_pool *pool, struct record_block **block, size_t size)
{
	if (!*block || sizeof((*block)->bytes) - (*block)->used < size) {
		struct record_block *fresh = take_spare(pool);
		if (!fresh)
			fresh = xmalloc(sizeof(*fresh));
		fresh->pool = pool;
		fresh->references = 1;
		fresh->used = 0;
		record_block_unref(*block);
		*block = fresh;
	}
	return (*block)->bytes + (*block)->used;
}

void record_block_unref(struct record_block *block)
{
	if (!block || --block->references)
		return;
	struct block_pool *pool = block->pool;
	if (pool->count >= SPARE_BLOCKS) {
		free(block);
		return;
	}
	pool->count++;
	block->next = pool->returned;
	while (!atomic_compare_exchange_weak(&pool->returned, &block->next, block))
		continue;
}

size_t order_add(order *queue, struct block_pool *pool, struct record_block **block,
		 const uint8_t *record, const struct stream_event *event, bool cuts)
{
	uint8_t *copy = block_reserve(pool, block, record_header(record).size);
	size_t size = record_compact(copy, record, event, cuts);
	(*block)->used += size;
	(*block)->references++;
	vec_push(queue, {record_time(copy, &event->attr), copy, event, *block});
	return size;
}

void order_release(order *queue, uint64_t limit_ns, record_fn deliver, void *context)
{
	vec_sort_by_key(queue);
	size_t due = vec_count_up_to(queue, limit_ns);
	if (!due)
		return;
	for (const struct pending *pending = queue->at; pending < queue->at + due; pending++) {
		struct record record;
		deliver(context,
			record_parse(pending->bytes, pending->event, &record) ? &record : NULL);
		record_block_unref(pending->block);
	}
	queue->count -= due;
	memmove(queue->at, queue->at + due, queue->count * sizeof(*queue->at));
}

void order_free(order *queue)
{
	vec_each (pending, queue)
		record_block_unref(pending->block);
	vec_free(queue);
}
