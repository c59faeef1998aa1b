// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/confidence.h"

#include <math.h>

enum { RESERVOIRS = 3 };

double observations_effective(const struct observations *all, double whole)
{
	double open = fmax(whole - all->weight, 0), sum = all->weight + open;
	return all->count ? sum * sum / (all->squares + open * open / RESERVOIRS) : 0;
}

struct interval interval_around(double percent, double observations)
{
	if (observations < 1)
		return (struct interval){0, 100};
	double z = 1.96, share = fmin(percent / 100, 1), pull = z * z / observations;
	double middle = (share + pull / 2) / (1 + pull),
	       reach = sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull);
	return (struct interval){fmax(0, 100 * (middle - reach)),
				 fmin(100, 100 * (middle + reach))};
}
