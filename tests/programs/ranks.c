// SPDX-License-Identifier: GPL-2.0-or-later
// Each rank works for a time that grows with its number, and then waits for the others.
#include <stdlib.h>

#include "spin.h"

KEEP static void work(double ms)
{
	SPIN(ms);
}

KEEP static void same_for_all(void)
{
	SPIN(40);
}

int main(void)
{
	const char *rank = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("SLURM_PROCID");
	work(40 * (1 + (rank ? strtod(rank, NULL) : 0)));
	same_for_all();
	return 0;
}
