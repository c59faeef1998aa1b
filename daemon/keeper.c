// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/keeper.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"
#include "libop/profile/compact.h"

enum { RESOLUTION_US = 1000000 };

void keeper_deinit(struct keeper *keeper)
{
	keeper_is_idle(keeper, true);
	strings_free(&keeper->refused);
	strings_free(&keeper->news);
}

static void look_after(struct keeper *keeper, const char *name, uint64_t now_us)
{
	const struct session *session = keeper->session;
	autoclose int fd = file_open_regular(session->directory, name);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0 || part_has_writer(fd))
		return;
	struct chunk_header end;
	bool ended = part_read_end(fd, &end);
	uint64_t last_us = ended && end.times.last_us ? end.times.last_us
						      : timespec_ns(status.st_mtim) / NS_PER_US;
	uint64_t age_us = now_us - MIN(now_us, last_us);
	if (keeper->keep_us && age_us > keeper->keep_us) {
		unlinkat(session->directory, name, 0);
		return;
	}
	bool old = keeper->compact_after_us && age_us > keeper->compact_after_us;
	if ((ended && (!old || end.kind == CHUNK_COMPACT_END)) ||
	    strings_contain(&keeper->refused, name))
		return;
	struct error *error = part_compact(session->directory, name, &session->ownership,
					   old ? RESOLUTION_US : 1);
	if (error && error->errnum != ENOSPC && error->errnum != EDQUOT) {
		strings_add(&keeper->refused, "%s", name);
		strings_add(&keeper->news, "%s is left as it is: %s", name, error->message);
	}
	error_free(error);
}

static void *run(void *context)
{
	struct keeper *keeper = context;
	autostrings string_vec names = {0};
	session_list_parts(keeper->session, &names);
	for (size_t i = 0; i < names.count && !keeper->hurry; i++)
		look_after(keeper, names.at[i], clock_ns(CLOCK_REALTIME) / NS_PER_US);
	return NULL;
}

void keeper_start(struct keeper *keeper)
{
	if (!keeper_is_idle(keeper, false))
		return;
	keeper->hurry = false;
	struct error *error = thread_start(&keeper->thread, "oplens-keeper", run, keeper);
	keeper->running = !error;
	error_free(error); // the next round tries again
}

bool keeper_is_idle(struct keeper *keeper, bool wait)
{
	if (wait)
		keeper->hurry = true;
	if (keeper->running &&
	    (wait ? pthread_join : pthread_tryjoin_np)(keeper->thread, NULL) == 0)
		keeper->running = false;
	return !keeper->running;
}
