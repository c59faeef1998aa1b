// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/spool.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"

enum { AMPLE_RESERVE = 1 << 20, COPY_BYTES = 1 << 20, SPARE_DISK = 256 << 20 };

void spool_deinit(struct spool *spool)
{
	spool_detach(spool);
	vec_free(&spool->held);
}

void spool_detach(struct spool *spool)
{
	close_indirect(&spool->fd);
	spool->fd = -1;
	spool->stored = spool->reserved = 0;
	spool->failure = ENOENT;
}

bool spool_was_changed(const struct spool *spool)
{
	struct stat status;
	return spool->fd >= 0 &&
	       (fstat(spool->fd, &status) < 0 || (uint64_t)status.st_size != spool->size ||
		timespec_ns(status.st_mtim) != spool->mtime_ns);
}

void spool_accept(struct spool *spool)
{
	struct stat status = {0};
	fstat(spool->fd, &status);
	spool->size = status.st_size;
	spool->mtime_ns = timespec_ns(status.st_mtim);
}

// NFS and FUSE report a failed write only when a descriptor is closed, and any copy of it will do.
static bool confirm_writes(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 || close(copy) == 0;
}

bool spool_flush(struct spool *spool)
{
	if (spool->fd < 0)
		return false;
	spool->failure = 0;
	if (!spool->held.count)
		return true;
	if (spool->is_guarded && spool_was_changed(spool)) {
		spool->failure = ESTALE;
		return false;
	}
	if (file_write_at(spool->fd, spool->held.at, spool->held.count, spool->stored) &&
	    confirm_writes(spool->fd)) {
		spool->stored += spool->held.count;
		vec_free(&spool->held);
	} else {
		spool->failure = errno;
	}
	spool_accept(spool);
	return !spool->failure;
}

struct error *spool_error(int failure, const char *path)
{
	struct error *error = error_os(failure, "write %s", path);
	if (failure == ENOSPC || failure == EDQUOT || failure == EFBIG)
		error_append(error,
			     "; free some space, or choose another place with --session-dir");
	return error;
}

// A file system that cannot reserve is taken to have room; a write will tell.
static int reserve_up_to(struct spool *spool, uint64_t end)
{
	uint64_t start = MAX(spool->reserved, spool->stored);
	end = MIN(end, file_size_limit());
	if (end <= start)
		return 0;
	int failure = 0;
	if (fallocate(spool->fd, FALLOC_FL_KEEP_SIZE, (off_t)start, (off_t)(end - start)) == 0)
		spool->reserved = end;
	else if (errno == ENOSPC || errno == EDQUOT)
		failure = errno;
	spool_accept(spool); // it counts as a modification
	return failure;
}

int spool_reserve(struct spool *spool, uint64_t needed)
{
	if (spool->failure)
		return spool->failure;
	uint64_t least = spool->stored + needed;
	if (spool->reserved >= least + AMPLE_RESERVE / 2 || spool_was_changed(spool))
		return 0;
	// Most of what is left on a small disk stays for the profiled program.
	struct statvfs disk = {0};
	fstatvfs(spool->fd, &disk);
	uint64_t spare = MIN(AMPLE_RESERVE, disk.f_bavail * disk.f_frsize / 4);
	return reserve_up_to(spool, least + spare) ? reserve_up_to(spool, least) : 0;
}

void spool_trim(struct spool *spool)
{
	if (spool->reserved && !spool_was_changed(spool) &&
	    ftruncate(spool->fd, (off_t)spool->stored) == 0) {
		spool->reserved = 0;
		spool_accept(spool);
	}
}

bool spool_move(struct spool *spool, int fd)
{
	autofree char *buffer = xmalloc(COPY_BYTES);
	bool copied = true;
	for (uint64_t at = 0; copied && at < spool->stored; at += COPY_BYTES) {
		size_t size = MIN(COPY_BYTES, spool->stored - at);
		copied = file_read_at(spool->fd, buffer, size, at) &&
			 file_write_at(fd, buffer, size, at);
	}
	if (!copied || !confirm_writes(fd)) {
		spool->failure = errno;
		close(fd);
		return false;
	}
	close_indirect(&spool->fd);
	spool->fd = fd;
	spool->reserved = 0;
	spool->failure = 0;
	spool_accept(spool);
	return true;
}

uint64_t file_size_limit(void)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	getrlimit(RLIMIT_FSIZE, &limit);
	return limit.rlim_cur;
}

bool file_is_at(int fd, int directory, const char *name, int flags)
{
	struct stat opened, named;
	return fstat(fd, &opened) == 0 && fstatat(directory, name, &named, flags) == 0 &&
	       opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool disk_can_spare(int directory, uint64_t size)
{
	struct statvfs disk;
	return fstatvfs(directory, &disk) < 0 || !disk.f_blocks ||
	       disk.f_bavail * disk.f_frsize >=
		       size + MIN(SPARE_DISK, disk.f_blocks * disk.f_frsize / 8);
}
