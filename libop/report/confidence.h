// SPDX-License-Identifier: GPL-2.0-or-later
/* How far an estimate from weighted observations can be trusted. */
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

// How many of equal weight they are worth. `whole` includes what was watched to the end in vain.
double observations_worth(const struct observations *all, double whole);
// Wilson's interval of 95%.
struct interval interval_around(double percent, double observations);
