// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Puts the records of several CPUs in order of time. Sources say when no earlier record can
 * still come; records with equal times stay as they arrived.
 */
#pragma once

#include <stdatomic.h>

#include "libop/stream/record.h"

// Memory that holds records. With its last reference it goes back to its pool.
struct record_block {
	struct record_block *next;
	struct block_pool *pool;
	size_t references, used;
	uint8_t bytes[256 << 10];
};

// Spare blocks, whose pages need not be faulted in again. One thread takes; any gives back.
struct block_pool {
	_Atomic(struct record_block *) returned;
	struct record_block *spare;
	atomic_size_t count;
};

void block_pool_deinit(struct block_pool *pool);

void record_block_unref(struct record_block *block);

struct pending {
	uint64_t time_ns;
	const uint8_t *bytes;
	const struct stream_event *event;
	struct record_block *block; // a reference; NULL if the bytes outlive the queue
};

typedef VEC(struct pending) order;

/*
 * Queues a copy of a record, as record_compact makes it, and returns the copy's size.
 * *block is the one being filled; it may be NULL.
 */
size_t order_add(order *queue, struct block_pool *pool, struct record_block **block,
		 const uint8_t *record, const struct stream_event *event, bool cuts);

// Gets each record, or NULL for one that is malformed.
typedef void (*record_fn)(void *context, const struct record *record);

// Hands over, in order, the records that are no later than `limit_ns`.
void order_release(order *queue, uint64_t limit_ns, record_fn deliver, void *context);
void order_free(order *queue);
