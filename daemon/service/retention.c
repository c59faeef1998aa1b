// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/retention.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"
#include "libop/profile/compact.h"

enum { RESOLUTION_US = 1000000 };

void retention_deinit(struct retention *retention)
{
	retention->hurry = true;
	if (retention->running)
		pthread_join(retention->thread, NULL);
	retention->running = false;
	strings_free(&retention->parts);
	strings_free(&retention->refused);
	strings_free(&retention->news);
}

static void look_after(struct retention *retention, const char *name, uint64_t now_us)
{
	autoclose int fd = file_open_regular(retention->directory, name);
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
	if (retention->keep_us && age_us > retention->keep_us) {
		unlinkat(retention->directory, name, 0);
		return;
	}
	bool old = retention->compact_after_us && age_us > retention->compact_after_us;
	if ((ended && (!old || end.kind == CHUNK_COMPACT_END)) ||
	    strings_contain(&retention->refused, name) ||
	    !disk_can_spare(retention->directory, status.st_size))
		return;
	struct error *error = part_compact(retention->directory, name, &retention->ownership,
					   old ? RESOLUTION_US : 1);
	if (error && error->errnum != ENOSPC && error->errnum != EDQUOT &&
	    error->errnum != ENOENT) {
		strings_add(&retention->refused, "%s", name);
		strings_add(&retention->news, "%s is left as it is: %s", name, error->message);
	}
	error_free(error);
}

static void *run(void *context)
{
	struct retention *retention = context;
	for (size_t i = 0; i < retention->parts.count && !retention->hurry; i++)
		look_after(retention, retention->parts.at[i], clock_ns(CLOCK_REALTIME) / NS_PER_US);
	close(retention->directory);
	return NULL;
}

void retention_start(struct retention *retention, const struct session *session)
{
	if (!retention_is_idle(retention))
		return;
	autostrings string_vec names = {0};
	session_list_parts(session, &names);
	strings_free(&retention->parts);
	vec_each (name, &names)
		if (!session_is_writing(session, *name))
			vec_push(&retention->parts, take(*name));
	retention->ownership = session->ownership;
	retention->directory = fcntl(session->directory, F_DUPFD_CLOEXEC, 0);
	if (retention->directory < 0)
		return;
	struct error *error = thread_start(&retention->thread, "oplens-retain", run, retention);
	retention->running = !error;
	if (error)
		close(retention->directory);
	error_free(error); // the next round tries again
}

bool retention_is_idle(struct retention *retention)
{
	if (retention->running && pthread_tryjoin_np(retention->thread, NULL) == 0)
		retention->running = false;
	return !retention->running;
}
