// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/ibs_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "libop/base/text.h"

static struct error *log_error(const struct ibs_log *log, const struct session *session, int cause)
{
	autofree char *path = concat(session->samples_path, "/", log->name, NULL);
	return spool_error(cause, path);
}

static ssize_t hold(void *spool, const char *bytes, size_t size)
{
	bytes_put(&((struct spool *)spool)->held, bytes, size);
	return (ssize_t)size;
}

static struct error *create_file(struct ibs_log *log, const struct session *session)
{
	int fd = session_open_file(session, log->name, O_TRUNC);
	if (fd < 0)
		return log_error(log, session, errno);
	if (spool_move(&log->file, fd))
		return NULL;
	unlinkat(session->samples, log->name, 0);
	return log_error(log, session, log->file.failure);
}

static struct error *open_log(struct ibs_log *log, const struct session *session, const char *name,
			      const char *heading)
{
	*log = (struct ibs_log){.name = name, .file.fd = -1};
	TRY(create_file(log, session));
	log->lines = fopencookie(&log->file, "w", (cookie_io_functions_t){.write = hold});
	fputs(heading, log->lines);
	return NULL;
}

struct error *ibs_logs_open(struct ibs_logs *logs, const struct session *session)
{
	if ((logs->wanted & IBS_LOG_MEMORY) && !logs->memory.lines)
		TRY(open_log(
			&logs->memory, session, "ibs_memaccess.log",
			"# IBS Memory Access Log\n\n# Format: app,image,cpu,tgid,tid,pc,\n#         phy-hi:phy-low,lin-hi:lin-low,access-type,latency\n\n"));
	if ((logs->wanted & IBS_LOG_BRANCHES) && !logs->branches.lines)
		TRY(open_log(
			&logs->branches, session, "ibs_bta.log",
			"# IBS Branch Target Log\n\n# Format: app,image,cpu,tgid,tid,pc,branch-target-address\n\n"));
	return NULL;
}

static void close_log(struct ibs_log *log)
{
	if (!log->lines)
		return;
	fclose(log->lines);
	spool_flush(&log->file);
	spool_trim(&log->file);
	spool_deinit(&log->file);
}

void ibs_logs_close(struct ibs_logs *logs)
{
	close_log(&logs->memory);
	close_log(&logs->branches);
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
	FILE *memory = logs->memory.lines, *branches = logs->branches.lines;
	if (memory && access->traits.bits) {
		write_origin(memory, profile, entry);
		write_address(memory, access->physical);
		write_address(memory, access->address);
		fputs(access->traits.load ? "LD," : "ST,", memory);
		if (access->traits.has_latency)
			fprintf(memory, "%08u", access->latency);
		fputc('\n', memory);
	}
	if (branches && sample->branch_target) {
		write_origin(branches, profile, entry);
		fprintf(branches, "0x%016" PRIx64 "\n", sample->branch_target);
	}
}

static struct error *flush_log(struct ibs_log *log, const struct session *session)
{
	struct spool *file = &log->file;
	if (!log->lines)
		return NULL;
	fflush(log->lines);
	// One that was cut, as by logrotate, carries on from its new end.
	if (spool_was_changed(file)) {
		spool_accept(file);
		file->stored = MIN(file->stored, file->size);
		file->reserved = 0;
	}
	// A file that another has put under its name is left alone.
	if (faccessat(session->samples, log->name, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
	    errno == ENOENT) {
		if (session->is_daemon)
			spool_detach(file);
		TRY(create_file(log, session));
	}
	if (!file->failure)
		log->largest_flush = MAX(log->largest_flush, file->held.count);
	return spool_flush(file) ? NULL : log_error(log, session, file->failure);
}

struct error *ibs_logs_flush(struct ibs_logs *logs, const struct session *session)
{
	struct error *first = flush_log(&logs->memory, session),
		     *second = flush_log(&logs->branches, session);
	error_free(first ? second : NULL);
	return first ? first : second;
}

static struct error *reserve_log(struct ibs_log *log, const struct session *session)
{
	int failure = log->lines ? spool_reserve(&log->file, 2 * log->largest_flush) : 0;
	return failure ? log_error(log, session, failure) : NULL;
}

struct error *ibs_logs_reserve(struct ibs_logs *logs, const struct session *session)
{
	TRY(reserve_log(&logs->memory, session));
	return reserve_log(&logs->branches, session);
}
