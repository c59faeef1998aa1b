// SPDX-License-Identifier: GPL-2.0-or-later
/* This process's place in a parallel job, as mpirun, srun and their like tell it. */
#pragma once
#include "libop/base/alloc.h"

#define RANK_PREFIX "rank-" // of the names of a rank's parts

struct job {
	uint32_t ranks; // 0 outside a job of several
	uint32_t rank;
	uint64_t token; // the same in all its ranks; some launchers give every job the same one
	char host[HOST_NAME_MAX + 1];
};

struct job job_of_process(void);
