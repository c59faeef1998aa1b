// SPDX-License-Identifier: GPL-2.0-or-later
/* For the analyses' inner loops: wider instruction sets, and what GNU C's vectors cannot say. */
#pragma once

#include <emmintrin.h>
#include <stdint.h>

// Compiles a function a second time, for processors from 2015 on.
#ifdef __clang__
#define HOT_LOOP
#else
#define HOT_LOOP __attribute__((target_clones("arch=x86-64-v3", "default")))
#endif

typedef uint8_t byte_lanes __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint16_t short_lanes __attribute__((vector_size(16), aligned(2), may_alias));

// These take the results of comparisons, whose lanes are all ones or all zeros.

// A bit for each lane.
static inline __attribute__((always_inline)) unsigned lanes_to_bits(byte_lanes lanes)
{
	return _mm_movemask_epi8((__m128i)lanes);
}

static inline __attribute__((always_inline)) byte_lanes lanes_narrow(short_lanes low,
								     short_lanes high)
{
	return (byte_lanes)_mm_packs_epi16((__m128i)low, (__m128i)high);
}

static inline __attribute__((always_inline)) void lanes_widen(byte_lanes lanes, short_lanes *low,
							      short_lanes *high)
{
	*low = (short_lanes)_mm_unpacklo_epi8((__m128i)lanes, (__m128i)lanes);
	*high = (short_lanes)_mm_unpackhi_epi8((__m128i)lanes, (__m128i)lanes);
}
