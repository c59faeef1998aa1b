// SPDX-License-Identifier: GPL-2.0-or-later
// shares [MS]: three quarters of the time in main > a > b > spin, and a quarter in main > c > spin.
#include <stdlib.h>

#include "spin.h"

KEEP static void spin(double ms)
{
	SPIN(ms);
}

KEEP static void b(double ms)
{
	spin(ms);
}

KEEP static void a(double ms)
{
	b(ms);
}

KEEP static void c(double ms)
{
	spin(ms);
}

int main(int argc, char **argv)
{
	double ms = argc > 1 ? strtod(argv[1], NULL) : 240;
	a(ms * 0.75);
	c(ms * 0.25);
	return 0;
}
