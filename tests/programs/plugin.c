// SPDX-License-Identifier: GPL-2.0-or-later
// A library for `loader`. NAME is the function that spins, and FRAME the size of its frame.
#include "spin.h"

#ifndef NAME
#define NAME work
#define FRAME 16
#endif

void NAME(double ms), run(double ms);

KEEP void NAME(double ms)
{
	volatile char frame[FRAME];
	frame[0] = 0;
	SPIN(ms);
	frame[1] = frame[0];
}

void run(double ms)
{
	NAME(ms);
}
