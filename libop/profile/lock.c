// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/lock.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"

#define LOCK ".lock"

// The contents of the file.
struct holder {
	int32_t pid;
	int32_t has_flock;
	char host[HOST_NAME_MAX + 4];
};

struct error *error_other_writer(const char *path)
{
	return error_new(
		"another profiler is writing to %s; wait for it, or choose another place with --session-dir",
		path);
}

struct error *error_unwritable(const char *path)
{
	return error_append(error_os(errno, "write in %s", path),
			    "; choose another place with --session-dir");
}

static int open_plain(int directory, const char *name, int flags, mode_t mode,
		      const struct ownership *ownership, bool *created)
{
	flags |= O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
	autoclose int fd = openat(directory, name, flags | O_CREAT | O_EXCL, mode);
	*created = fd >= 0;
	if (fd >= 0)
		file_give(fd, ownership->uid, ownership->gid);
	else if (errno == EEXIST)
		fd = openat(directory, name, flags);
	struct stat status;
	if (fd >= 0 &&
	    (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1)) {
		errno = EPERM;
		return -1;
	}
	return take_fd(&fd);
}

int file_open_own(int directory, const char *name, int flags, mode_t mode,
		  const struct ownership *ownership)
{
	bool created;
	return open_plain(directory, name, flags, mode, ownership, &created);
}

// Whether a file that was there already, and on which we met no flock, may have a holder.
static bool may_be_held(int directory, const struct holder *self)
{
	autoclose int fd = file_open_regular(directory, LOCK);
	struct holder holder;
	if (!file_read_at(fd, &holder, sizeof(holder), 0))
		return !self->has_flock;
	if (holder.has_flock && self->has_flock)
		return false;
	return memcmp(holder.host, self->host, sizeof(holder.host)) != 0 ||
	       process_is_running(holder.pid);
}

struct error *lock_take(int directory, const char *path, const struct ownership *ownership,
			int *ret)
{
	struct holder self = {.pid = getpid()};
	gethostname(self.host, HOST_NAME_MAX);
	for (;;) {
		bool created;
		autoclose int fd = open_plain(directory, LOCK, O_WRONLY, 0622, ownership, &created);
		struct stat status;
		// The last writer may have removed the file meanwhile.
		if (fd < 0 && errno == ENOENT && fstat(directory, &status) == 0 && status.st_nlink)
			continue;
		if (fd < 0)
			return error_unwritable(path);
		self.has_flock = flock(fd, LOCK_EX | LOCK_NB) == 0;
		if (!self.has_flock && errno == EWOULDBLOCK)
			return error_other_writer(path);
		if (!lock_is_held(directory, fd))
			continue;
		if (!created && may_be_held(directory, &self))
			return error_append(
				error_other_writer(path),
				". Locks do not work there; if none is, remove %s/" LOCK, path);
		// Of several that find a stale file and have no flock, one alone creates the next.
		if (!created && !self.has_flock) {
			if (unlinkat(directory, LOCK, 0) < 0 && errno != ENOENT)
				return error_unwritable(path);
			continue;
		}
		file_write_at(fd, &self, sizeof(self), 0); // on a full disk it stays anonymous
		*ret = take_fd(&fd);
		return NULL;
	}
}

bool lock_is_held(int directory, int lock)
{
	return file_is_at(lock, directory, LOCK, AT_SYMLINK_NOFOLLOW);
}

void lock_drop(int directory, int *lock)
{
	if (lock_is_held(directory, *lock))
		unlinkat(directory, LOCK, 0);
	close_indirect(lock);
	*lock = -1;
}
