// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/keeper.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"
#include "libop/profile/compact.h"

enum { RESOLUTION_US = 1000000 };

void keeper_deinit(struct keeper *keeper)
{
	keeper->hurry = true;
	if (keeper->running)
		pthread_join(keeper->thread, NULL);
	keeper->running = false;
	strings_free(&keeper->parts);
	strings_free(&keeper->refused);
	strings_free(&keeper->news);
}

static void look_after(struct keeper *keeper, const char *name, uint64_t now_us)
{
	autoclose int fd = file_open_regular(keeper->directory, name);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0 || part_has_writer(fd, name))
		return;
	struct chunk_header end;
	bool ended = part_read_end(fd, &end);
	// A rank may be on another host, whose locks we need not see.
	if (!ended && starts_with(name, RANK_PREFIX))
		return;
	uint64_t last_us = ended && end.times.last_us ? end.times.last_us
						      : timespec_ns(status.st_mtim) / NS_PER_US;
	uint64_t age_us = now_us - MIN(now_us, last_us);
	if (keeper->keep_us && age_us > keeper->keep_us) {
		unlinkat(keeper->directory, name, 0);
		return;
	}
	bool old = keeper->compact_after_us && age_us > keeper->compact_after_us;
	if ((ended && (!old || end.kind == CHUNK_COMPACT_END)) ||
	    strings_contain(&keeper->refused, name) ||
	    !disk_can_spare(keeper->directory, status.st_size))
		return;
	struct error *error =
		part_compact(keeper->directory, name, &keeper->ownership, old ? RESOLUTION_US : 1);
	if (error && error->errnum != ENOSPC && error->errnum != EDQUOT &&
	    error->errnum != ENOENT) {
		strings_add(&keeper->refused, "%s", name);
		strings_add(&keeper->news, "%s is left as it is: %s", name, error->message);
	}
	error_free(error);
}

static void *run(void *context)
{
	struct keeper *keeper = context;
	for (size_t i = 0; i < keeper->parts.count && !keeper->hurry; i++)
		look_after(keeper, keeper->parts.at[i], clock_ns(CLOCK_REALTIME) / NS_PER_US);
	close(keeper->directory);
	return NULL;
}

void keeper_start(struct keeper *keeper, const struct session *session)
{
	if (!keeper_is_idle(keeper))
		return;
	autostrings string_vec names = {0};
	session_list_parts(session, &names);
	strings_free(&keeper->parts);
	vec_each (name, &names)
		if (!session_is_writing(session, *name))
			vec_push(&keeper->parts, take(*name));
	keeper->ownership = session->ownership;
	keeper->directory = fcntl(session->directory, F_DUPFD_CLOEXEC, 0);
	if (keeper->directory < 0)
		return;
	struct error *error = thread_start(&keeper->thread, "oplens-keeper", run, keeper);
	keeper->running = !error;
	if (error)
		close(keeper->directory);
	error_free(error); // the next round tries again
}

bool keeper_is_idle(struct keeper *keeper)
{
	if (keeper->running && pthread_tryjoin_np(keeper->thread, NULL) == 0)
		keeper->running = false;
	return !keeper->running;
}
