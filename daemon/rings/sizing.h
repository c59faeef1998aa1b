// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * How large rings and stack copies are. The kernel reserves the whole of a requested copy for
 * every sample, so together with the rate they fix how long the reader may be kept waiting.
 */
#pragma once

#include <stddef.h>

enum { SMALLEST_RING = 16 << 10 };

// The size to try first, for `sample_rate` samples a second on each of `cpus`.
size_t sizing_ring(double sample_rate, size_t cpus);
// The stack copy of one of the events that share a ring, given all their sample rates.
size_t sizing_stack_copy(size_t ring_size, const double *rates, size_t count, size_t index);
