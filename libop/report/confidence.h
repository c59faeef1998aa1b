// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * How far a share that is estimated from weighted observations can be trusted. If a few of them
 * have most of the weight, the rest add little, so an interval goes by their effective number.
 */
#pragma once

#include "libop/base/alloc.h"

struct observations {
	uint64_t count;
	double weight, squares; // the sums of their weights, and of the squares of those
};

static inline void observations_add(struct observations *all, uint64_t weight)
{
	all->count++;
	all->weight += (double)weight;
	all->squares += (double)weight * (double)weight;
}

struct interval {
	double low, high; // percent
};

// Below this many of equal weight, an interval is wider than 20 points.
enum { ENOUGH_OBSERVATIONS = 100 };

/*
 * Kish's effective sample size: how many observations of equal weight would be as precise. `whole`
 * also has the weight of the watchpoints that never trapped.
 */
double observations_effective(const struct observations *all, double whole);
// Wilson's interval of 95%.
struct interval interval_around(double percent, double observations);
