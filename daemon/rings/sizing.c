// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/sizing.h"

#include "libop/unwind/walk.h"

enum {
	SAMPLE_BYTES = 384, // a usual sample, without its stack
	LEAST_SAMPLES = 12, // that any ring holds
	LEAST_COPY = 256,
	LEAST_RING = 2 << 20, // records of mappings come in bursts, whatever the rate
	LARGEST_RING = 64 << 20,
	ALL_RINGS = 1 << 30,
};

#define WANTED_SECONDS 0.06 // what a ring should hold
#define NEEDED_SECONDS 0.02 // what it must

size_t sizing_ring(double sample_rate, size_t cpus)
{
	size_t size = LEAST_RING;
	while ((double)size < sample_rate * WANTED_SECONDS * STACK_COPY_LIMIT &&
	       size < LARGEST_RING && size * 2 * cpus <= ALL_RINGS)
		size *= 2;
	return size;
}

size_t sizing_stack_copy(size_t ring_size, const double *rates, size_t count, size_t index)
{
	// Events that need less than an equal share of the ring leave the rest to the others.
	double room = (double)ring_size, sharers = (double)count,
	       full = STACK_COPY_LIMIT + SAMPLE_BYTES;
	for (size_t i = 0; i < count; i++) {
		double need = rates[i] * NEEDED_SECONDS * full;
		if (i != index && need < (double)ring_size / (double)count) {
			room -= need;
			sharers--;
		}
	}
	double each = MIN(room / sharers / (rates[index] * NEEDED_SECONDS),
			  (double)ring_size / LEAST_SAMPLES);
	if (each >= full)
		return STACK_COPY_LIMIT;
	return each < SAMPLE_BYTES + LEAST_COPY
		       ? LEAST_COPY
		       : (size_t)(each - SAMPLE_BYTES) / LEAST_COPY * LEAST_COPY;
}
