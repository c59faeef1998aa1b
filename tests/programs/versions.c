// SPDX-License-Identifier: GPL-2.0-or-later
// Built with -DNEW, it spends less in `improved`, has lost `dropped` and has gained `added`.
#include "spin.h"

#define STEP(name)                       \
	KEEP static void name(double ms) \
	{                                \
		SPIN(ms);                \
	}

STEP(improved)
STEP(steady)

#ifdef NEW
STEP(added)
#else
STEP(dropped)
#endif

int main(void)
{
	steady(100);
#ifdef NEW
	improved(25);
	added(75);
#else
	improved(75);
	dropped(25);
#endif
	return 0;
}
