// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/annotate/mirror.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"

enum { SIGNATURE_REACH = 1 << 20 }; // from the end of a file

// Replaces *directory with the one at `path` below it, which is made if need be.
static bool descend(const struct mirror *mirror, int *directory, const char *path)
{
	autofree char *copy = xstrdup(path);
	for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
		if (!*part)
			continue;
		int cause =
			mkdirat(*directory, part, mode_for(mirror->private, 0777)) < 0 ? errno : 0;
		int next = openat(*directory, part, O_PATH | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
		if (next < 0) {
			errno = errno == ENOENT && cause ? cause : errno;
			return false;
		}
		close(*directory);
		*directory = next;
	}
	return true;
}

struct error *mirror_open(struct mirror *mirror, const char *path, const char *signature,
			  bool private)
{
	*mirror = (struct mirror){.path = path, .signature = signature, .private = private};
	strtab_init(&mirror->written);
	mirror->fd = directory_make_for_export(path, private);
	struct stat status, root;
	if (mirror->fd < 0 || fstat(mirror->fd, &status) < 0)
		return error_os(errno, "make the directory %s", path);
	if (stat("/", &root) == 0 && root.st_dev == status.st_dev && root.st_ino == status.st_ino)
		return error_new(
			"under %s, annotated files would take the places of their sources; choose another directory",
			path);
	return NULL;
}

void mirror_close(struct mirror *mirror)
{
	if (!mirror->path)
		return;
	close_indirect(&mirror->fd);
	strtab_deinit(&mirror->written);
}

// Relative to the directory. Sources that come to the same path are numbered.
static char *choose_path(struct mirror *mirror, const char *source)
{
	autofree char *path = xstrdup(source + strspn(source, "/"));
	for (char *at = path; (at = strstr(at, "..")); at += 2)
		if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
			at[0] = at[1] = '_';
	for (unsigned number = 1;; number++) {
		autofree char *chosen =
			number > 1 ? format_text("%s~%u", path, number) : xstrdup(path);
		size_t known = mirror->written.strings.count;
		if (strtab_add(&mirror->written, chosen) == known)
			return take(chosen);
	}
}

static bool may_replace(const struct mirror *mirror, int directory, const char *name)
{
	struct stat status;
	if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return true;
	if (!S_ISREG(status.st_mode))
		return false;
	autoclose int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	size_t size = MIN(status.st_size, SIGNATURE_REACH);
	autofree char *end = xmalloc(size);
	return fd >= 0 && file_read_at(fd, end, size, status.st_size - size) &&
	       memmem(end, size, mirror->signature, strlen(mirror->signature));
}

static bool put_file(const struct mirror *mirror, int directory, const char *name, const char *text,
		     size_t size)
{
	autofree char *draft = format_text(".opannotate-%d", getpid());
	int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			mode_for(mirror->private, 0666));
	if (fd < 0)
		return false;
	bool whole = file_write_at(fd, text, size, 0);
	if (close(fd) == 0 && whole && renameat(directory, draft, directory, name) == 0)
		return true;
	int cause = errno;
	unlinkat(directory, draft, 0);
	errno = cause;
	return false;
}

struct error *mirror_write(struct mirror *mirror, const char *source, const char *text, size_t size)
{
	autofree char *path = choose_path(mirror, source);
	const char *name = lbasename(path);
	autofree char *parents = xstrndup(path, name - path);
	autoclose int directory = fcntl(mirror->fd, F_DUPFD_CLOEXEC, 0);
	if (directory < 0 || !descend(mirror, &directory, parents))
		return errno == ENOTDIR || errno == ELOOP
			       ? error_new(
					 "part of %s/%s is a file or a link, which is not followed; choose an empty directory",
					 mirror->path, parents)
			       : error_os(errno, "make the directory %s/%s", mirror->path, parents);
	if (!may_replace(mirror, directory, name))
		return error_new(
			"%s/%s is not an earlier annotation, and is left alone; choose an empty directory",
			mirror->path, path);
	return put_file(mirror, directory, name, text, size)
		       ? NULL
		       : error_os(errno, "write %s/%s", mirror->path, path);
}
