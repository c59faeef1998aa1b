// SPDX-License-Identifier: GPL-2.0-or-later
/* One CPU's perf_event ring, into which every event on that CPU writes. */
#pragma once

#include "libop/base/error.h"
#include "libop/stream/record.h"

struct ring {
	int fd; // of an idle event of our own, so that it outlives any target
	uint32_t cpu;
	struct perf_event_mmap_page *header;
	const uint8_t *data;
	size_t size;
};

// Size is a power of two. errnum is EPERM or ENOMEM if a smaller ring may succeed.
struct error *ring_open(uint32_t cpu, size_t size, struct ring *ret);
void ring_close(struct ring *ring);

typedef void (*ring_fn)(void *context, const uint8_t *record);

// Passes each waiting record, in one piece, and gives its room back to the kernel.
void ring_read(struct ring *ring, uint8_t joined[UINT16_MAX], ring_fn visit, void *context);
