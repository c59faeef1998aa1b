// SPDX-License-Identifier: GPL-2.0-or-later
/* Whether an access was wasted. Exact and sampled runs both decide here. */
#pragma once

#include <math.h>

#include "libop/base/bytes.h"
#include "libop/stream/waste_kind.h"
#include "libop/trace/oplens.h"

#define DEFAULT_TOLERANCE 0.01

// That of an operand whose floating-point elements have that size, which is 0 if it has none.
static inline enum oplens_element element_of_size(size_t size)
{
	return size == 4   ? OPLENS_FLOAT
	       : size == 8 ? OPLENS_DOUBLE
	       : size	   ? OPLENS_LONG_DOUBLE
			   : OPLENS_BITS;
}

static inline bool is_near(double old, double value, double tolerance)
{
	return __builtin_fabs(value - old) <= tolerance * __builtin_fabs(old) && isfinite(old);
}

// Every floating-point element must be within the tolerance of the old one; other bits must match.
static inline bool values_agree(const uint8_t *old, const uint8_t *value, size_t size,
				enum oplens_element element, double tolerance)
{
	if (element == OPLENS_BITS || size % (element == OPLENS_DOUBLE ? 8 : 2))
		return memcmp(old, value, size) == 0;
	if (element == OPLENS_LONG_DOUBLE)
		return (old[0] ^ value[0]) < 16 && memcmp(old + 1, value + 1, size - 1) == 0;
	size_t width = element == OPLENS_FLOAT ? sizeof(float) : sizeof(double);
	for (size_t at = 0; at + width <= size; at += width) {
		union {
			uint64_t bits;
			float single;
			double whole;
		} a = {load_uint(old + at, width)}, b = {load_uint(value + at, width)};
		if (a.bits != b.bits &&
		    !(element == OPLENS_FLOAT ? is_near(a.single, b.single, tolerance)
					      : is_near(a.whole, b.whole, tolerance)))
			return false;
	}
	return true;
}
