// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/job.h"

#include "libop/base/intern.h"
#include "libop/base/text.h"

// A launcher that runs within a batch system's job comes before that system.
static const struct launcher {
	const char *rank, *ranks;
} launchers[] = {
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_SIZE"},
	{"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}, // a batch script has only the first
};

static const char *const identities[] = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID",
					 "FLUX_JOB_ID", "SLURM_JOB_ID"};

static bool number_in(const char *variable, uint64_t *ret)
{
	const char *text = getenv(variable);
	return text && text_to_u64(text, ret) && *ret < INT32_MAX;
}

static uint64_t mix(uint64_t token, const char *variable)
{
	const char *text = getenv(variable);
	return text ? token * 31 + hash_bytes(text, strlen(text)) : token;
}

struct job job_of_process(void)
{
	const struct launcher *launcher = launchers, *end = launchers + ARRAY_SIZE(launchers);
	uint64_t rank = 0, ranks = 0;
	while (launcher < end &&
	       !(number_in(launcher->rank, &rank) && number_in(launcher->ranks, &ranks)))
		launcher++;
	if (launcher == end || ranks < 2 || rank >= ranks)
		return (struct job){0};
	struct job job = {.ranks = ranks, .rank = rank, .token = ranks};
	for (size_t i = 0; i < ARRAY_SIZE(identities); i++)
		job.token = mix(job.token, identities[i]);
	// Under mpirun, the ranks on its own host are in another step than the rest.
	if (launcher == end - 1)
		job.token = mix(job.token, "SLURM_STEP_ID");
	gethostname(job.host, sizeof(job.host) - 1);
	return job;
}
