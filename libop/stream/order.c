// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/order.h"

#include "libop/base/sort.h"

struct block *block_create(size_t size)
{
	struct block *block = xmalloc(sizeof(*block) + size);
	*block = (struct block){.references = 1, .size = size};
	return block;
}

void block_unref(struct block *block)
{
	if (block && !--block->references)
		free(block);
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
		block_unref(pending->block);
	}
	queue->count -= due;
	memmove(queue->at, queue->at + due, queue->count * sizeof(*queue->at));
}

void order_free(order *queue)
{
	vec_each (pending, queue)
		block_unref(pending->block);
	vec_free(queue);
}
