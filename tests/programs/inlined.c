// SPDX-License-Identifier: GPL-2.0-or-later
// All the time is in main > outer > middle > inner, of which the last two are inlined.
#include "spin.h"

static inline __attribute__((always_inline)) void inner(void)
{
	SPIN(150); // the hot line
}

static inline __attribute__((always_inline)) void middle(void)
{
	inner();
}

KEEP static void outer(void)
{
	middle();
}

int main(void)
{
	outer();
	return 0;
}
