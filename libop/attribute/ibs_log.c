// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/ibs_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "libop/base/text.h"

struct error *ibs_logs_open(struct ibs_logs *logs, const struct session *session)
{
	if ((logs->wanted & IBS_LOG_MEMORY) && !logs->memory) {
		TRY(session_open_log(session, "ibs_memaccess.log", O_TRUNC, &logs->memory));
		fputs("# IBS Memory Access Log\n\n# Format: app,image,cpu,tgid,tid,pc,\n#         phy-hi:phy-low,lin-hi:lin-low,access-type,latency\n\n",
		      logs->memory);
	}
	if ((logs->wanted & IBS_LOG_BRANCHES) && !logs->branches) {
		TRY(session_open_log(session, "ibs_bta.log", O_TRUNC, &logs->branches));
		fputs("# IBS Branch Target Log\n\n# Format: app,image,cpu,tgid,tid,pc,branch-target-address\n\n",
		      logs->branches);
	}
	return NULL;
}

void ibs_logs_close(struct ibs_logs *logs)
{
	fclose_indirect(&logs->memory);
	fclose_indirect(&logs->branches);
}

static void write_image(FILE *log, const struct profile *profile, uint32_t image)
{
	const char *path = profile_string(profile, profile_image(profile, image)->path);
	text_write(log, path, strpbrk(path, ",\"") ? ESCAPE_CSV : ESCAPE_TERMINAL);
	fputc(',', log);
}

static void write_origin(FILE *log, const struct profile *profile, const struct entry *entry)
{
	const struct task *task = profile_task(profile, entry->task);
	const struct frame *frame =
		profile_frame(profile, profile_node(profile, entry->node)->frame);
	write_image(log, profile, task->application ? task->application : frame->image);
	write_image(log, profile, frame->image);
	if (entry->cpu)
		fprintf(log, "%02u", entry->cpu - 1);
	fprintf(log, ",%08u,%08u,0x%016" PRIx64 ",", task->pid, task->tid, frame->address);
}

// What the hardware does not vouch for is left empty.
static void write_address(FILE *log, uint64_t address)
{
	if (address)
		fprintf(log, "0x%08" PRIx64 ":%08x", address >> 32, (uint32_t)address);
	fputc(',', log);
}

void ibs_logs_add(struct ibs_logs *logs, const struct profile *profile, const struct entry *entry,
		  const struct ibs_sample *sample)
{
	const struct memory_access *access = &sample->access;
	if (logs->memory && access->traits.bits) {
		write_origin(logs->memory, profile, entry);
		write_address(logs->memory, access->physical);
		write_address(logs->memory, access->address);
		fputs(access->traits.load ? "LD," : "ST,", logs->memory);
		if (access->traits.has_latency)
			fprintf(logs->memory, "%08u", access->latency);
		fputc('\n', logs->memory);
	}
	if (logs->branches && sample->branch_target) {
		write_origin(logs->branches, profile, entry);
		fprintf(logs->branches, "0x%016" PRIx64 "\n", sample->branch_target);
	}
}

struct error *ibs_logs_flush(struct ibs_logs *logs, const struct session *session)
{
	FILE *files[] = {logs->memory, logs->branches};
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (!files[i] || (fflush(files[i]) == 0 && !ferror(files[i])))
			continue;
		clearerr(files[i]);
		return error_os(errno, "write the IBS logs in %s", session->samples_path);
	}
	return NULL;
}
