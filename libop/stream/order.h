// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Puts the records of several CPUs in order of time. Sources say when no earlier record can
 * still come; records with equal times stay as they arrived.
 */
#pragma once

#include "libop/stream/record.h"

// Memory that holds records. It is freed with its last reference.
struct block {
	size_t references, used, size;
	uint8_t bytes[];
};

struct block *block_create(size_t size); // with one reference
void block_unref(struct block *block);

struct pending {
	uint64_t time_ns;
	const uint8_t *bytes;
	const struct stream_event *event;
	struct block *block; // a reference; NULL if the bytes outlive the queue
};

typedef VEC(struct pending) order;

// Gets each record, or NULL for one that is malformed.
typedef void (*record_fn)(void *context, const struct record *record);

// Hands over, in order, the records that are no later than `limit_ns`.
void order_release(order *queue, uint64_t limit_ns, record_fn deliver, void *context);
void order_free(order *queue);
