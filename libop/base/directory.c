// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/directory.h"

#include <dirent.h>
#include <errno.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "libop/base/vec.h"

// Some file systems have no owners, or keep root from choosing them; the files are usable anyway.
void file_give(int fd, uid_t uid, gid_t gid)
{
	if (uid != (uid_t)-1 && fchown(fd, uid, gid) < 0)
		errno = 0;
}

static int make(int parent, const char *name, int flags, mode_t mode, uid_t uid, gid_t gid)
{
	bool made = mkdirat(parent, name, mode) == 0;
	if (!made && errno != EEXIST && faccessat(parent, name, F_OK, 0) < 0)
		return mkdirat(parent, name, mode); // for its errno
	int fd = openat(parent, name, DIRECTORY_FLAGS | (made ? O_NOFOLLOW : flags));
	if (made && fd >= 0)
		file_give(fd, uid, gid);
	return fd;
}

int directory_make(int parent, const char *name, int flags, uid_t uid, gid_t gid)
{
	return make(parent, name, flags, 0777, uid, gid);
}

static int make_all(const char *path, mode_t mode, uid_t uid, gid_t gid)
{
	int fd = open(path, DIRECTORY_FLAGS);
	if (fd >= 0 || errno != ENOENT || !*path)
		return fd;
	autofree char *parent = xstrdup(path);
	for (char *slash = parent; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		if (access(parent, F_OK) < 0)
			close_indirect(&(int){make(AT_FDCWD, parent, 0, mode, uid, gid)});
	}
	return make(AT_FDCWD, path, 0, mode, uid, gid);
}

int directory_make_all(const char *path, uid_t uid, gid_t gid)
{
	return make_all(path, 0777, uid, gid);
}

int directory_make_for_export(const char *path, bool private)
{
	return make_all(path, mode_for(private, 0777), -1, -1);
}

int file_create_for_export(const char *path, bool private)
{
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, mode_for(private, 0666));
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return -1;
	// Only the owner may chmod, so this also refuses a file that another user has put there.
	bool is_open_to_others = (status.st_mode & 077) || status.st_uid != geteuid();
	if (private && S_ISREG(status.st_mode) && is_open_to_others &&
	    fchmod(fd, mode_for(private, status.st_mode)) < 0 && status.st_uid != geteuid())
		return -1;
	return take_fd(&fd);
}

bool directory_remove(int parent, const char *name)
{
	if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
		return true;
	int fd = openat(parent, name, DIRECTORY_FLAGS | O_NOFOLLOW);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return false;
	for (struct dirent *entry; (entry = readdir(directory));)
		if (!equal(entry->d_name, ".") && !equal(entry->d_name, ".."))
			directory_remove(fd, entry->d_name);
	closedir(directory);
	return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

bool directory_put_copy(int fd, const char *path, bool private)
{
	autofree char *parent = xstrndup(path, lbasename(path) - path),
		      *temporary = concat(parent, ".XXXXXX", NULL);
	autoclose int directory = directory_make_for_export(*parent ? parent : ".", private);
	autoclose int copy = directory < 0 ? -1 : mkostemp(temporary, O_CLOEXEC);
	struct stat status;
	if (copy < 0)
		return false;
	ssize_t moved = 1;
	for (off_t offset = 0; moved > 0;)
		moved = sendfile(copy, fd, &offset, 1 << 30);
	if (moved == 0 && fstat(fd, &status) == 0 &&
	    fchmod(copy, mode_for(private, status.st_mode & 0755)) == 0 &&
	    futimens(copy, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 &&
	    rename(temporary, path) == 0)
		return true;
	int cause = errno;
	unlink(temporary);
	errno = cause;
	return false;
}

char *path_without_dots(const char *path)
{
	autofree char *rest = xstrdup(path);
	char *plain = xcalloc(strlen(path) + 2, 1), *end = plain;
	for (char *at = rest, *name; (name = strsep(&at, "/"));) {
		if (equal(name, ".."))
			end = memrchr(plain, '/', end - plain) ?: plain;
		else if (*name && !equal(name, "."))
			end = stpcpy(stpcpy(end, "/"), name);
	}
	*end = 0;
	return plain;
}
