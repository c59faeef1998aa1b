// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/places.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"
#include "libop/privilege/credentials.h"

enum { MOST_LINKS = 40 }; // as in the kernel

void destination_deinit(struct destination *to)
{
	close_indirect(&to->fd);
	free(to->name);
}

// Takes the descriptor, and accepts -1.
static bool move_to(struct destination *to, int fd, const char *rest)
{
	if (fd < 0)
		return false;
	char *name = xstrdup(rest + strspn(rest, "/"));
	destination_deinit(to);
	to->fd = fd;
	to->name = name;
	return true;
}

static bool start_at(struct destination *to, int directory, const char *path)
{
	return move_to(to,
		       *path == '/'    ? open("/", O_PATH | O_CLOEXEC)
		       : directory < 0 ? open(".", O_PATH | O_CLOEXEC)
				       : fcntl(directory, F_DUPFD_CLOEXEC, 0),
		       path);
}

// Returns where a link with that text leads for the user who controls it, if they may write there.
static int follow_for(uid_t user, int directory, const char *text)
{
	if (!credentials_act_for(user))
		return -1;
	autoclose int fd = openat(directory, text, O_PATH | O_CLOEXEC);
	return fd >= 0 && faccessat(fd, "", W_OK, AT_EACCESS | AT_EMPTY_PATH) == 0 ? take_fd(&fd)
										   : -1;
}

static bool follow(struct destination *to, int link, const char *name, const char *rest,
		   uid_t owner)
{
	// A link in /proc, as /dev/stdout leads to, names a file that may have no path.
	struct statfs system;
	if (fstatfs(link, &system) == 0 && system.f_type == PROC_SUPER_MAGIC && !owner)
		return move_to(to, openat(to->fd, name, O_PATH | O_CLOEXEC), rest);
	char text[PATH_MAX] = "";
	if (readlinkat(link, "", text, sizeof(text) - 1) < 0)
		return false;
	if (owner && owner != to->user && owner != geteuid())
		return move_to(to, follow_for(owner, to->fd, text), rest);
	autofree char *path = concat(text, *rest ? "/" : "", rest, NULL);
	return start_at(to, to->fd, path);
}

// In a directory like /tmp, the user who ran sudo gets what is new, and keeps what is theirs.
static bool is_invokers(uid_t invoker, int fd, const struct stat *directory, const char *name)
{
	struct stat status;
	bool is_public = (directory->st_mode & S_ISVTX) && (directory->st_mode & S_IWOTH);
	return directory->st_uid == invoker ||
	       (is_public && *name &&
		(fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		 (status.st_uid == invoker && !S_ISLNK(status.st_mode))));
}

// Goes as far as the path exists. What is left of it stays in the destination's name.
static bool walk(struct destination *to, uid_t invoker, bool follow_last)
{
	for (int links = 0;;) {
		struct stat directory, status;
		if (fstat(to->fd, &directory) < 0)
			return false;
		autofree char *name = xstrndup(to->name, strcspn(to->name, "/"));
		if (invoker && is_invokers(invoker, to->fd, &directory, name))
			to->user = invoker;
		if (!credentials_act_for(to->user))
			return false;
		const char *rest = to->name + strlen(name);
		bool is_last = !rest[strspn(rest, "/")],
		     is_dots = equal(name, ".") || equal(name, "..");
		if (is_last)
			to->name[strlen(name)] = 0;
		if (!*name || (is_last && !follow_last && !is_dots))
			return true;
		autoclose int next = openat(to->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
		if (next < 0 || fstat(next, &status) < 0)
			return errno == ENOENT;
		if (!S_ISLNK(status.st_mode)) {
			if (is_last && !is_dots)
				return true;
			move_to(to, take_fd(&next), rest);
			continue;
		}
		errno = ELOOP;
		// Whoever owns a directory can put any link that is in it under this name.
		if (++links > MOST_LINKS ||
		    !follow(to, next, name, rest, status.st_uid ?: directory.st_uid))
			return false;
	}
}

static bool resolve(struct destination *to, uid_t invoker, int directory, const char *path,
		    bool follow_last)
{
	*to = (struct destination){.fd = -1, .user = USER_SELF};
	return credentials_act_for(USER_SELF) && start_at(to, directory, path) &&
	       walk(to, invoker, follow_last);
}

// The path of an open file, with a name after it. It ends in a slash, so a prefix is an ancestor.
static char *real_path(int fd, const char *name)
{
	autofree char *link = format_text("/proc/self/fd/%d", fd);
	char text[PATH_MAX] = "";
	if (readlink(link, text, sizeof(text) - 1) < 0)
		return NULL;
	autofree char *path = concat(text, "/", name, NULL), *plain = path_without_dots(path);
	return concat(plain, "/", NULL);
}

// A path is no proof: the file may have been removed, or have it in another mount namespace.
static bool is_at_or_below(int fd, int top)
{
	autofree char *path = real_path(fd, ""), *top_path = real_path(top, "");
	if (!path || !top_path || !starts_with(path, top_path))
		return false;
	autoclose int at = fcntl(top, F_DUPFD_CLOEXEC, 0);
	for (char *rest = path + strlen(top_path), *name;
	     at >= 0 && *(name = strsep(&rest, "/"));) {
		autoclose int parent = at;
		at = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	}
	struct stat held, found;
	return fstat(fd, &held) == 0 && fstat(at, &found) == 0 && held.st_dev == found.st_dev &&
	       held.st_ino == found.st_ino;
}

// If the way to the place leads through a directory of the user who ran sudo, their rights apply.
static bool is_in_place(struct destination *to, uid_t invoker, const char *name, unsigned use)
{
	cleanup(destination_deinit) struct destination place;
	if (!resolve(&place, invoker, -1, name, true))
		return false;
	autofree char *path = real_path(to->fd, to->name), *top = real_path(place.fd, place.name);
	if (!path || !top ||
	    !(starts_with(path, top) || ((use & PATH_ANCESTOR) && starts_with(top, path))) ||
	    !is_at_or_below(to->fd, place.fd))
		return false;
	to->user = to->user ?: place.user;
	return true;
}

bool destination_find(const struct confinement *confinement, int directory, const char *path,
		      unsigned use, struct destination *ret)
{
	if (!resolve(ret, confinement->invoker, directory, path, use & PATH_FOLLOW))
		return false;
	if (strchr(ret->name, '/')) {
		errno = ENOENT;
		return false;
	}
	vec_each (place, &confinement->places)
		if (is_in_place(ret, confinement->invoker, *place, use))
			return credentials_act_for(ret->user);
	struct stat status;
	errno = fstat(ret->fd, &status) == 0 && !status.st_nlink ? ENOENT : EACCES;
	return false;
}

int places_open(const struct confinement *confinement, int start, const char *path, int flags,
		mode_t mode)
{
	cleanup(destination_deinit) struct destination to;
	if (!destination_find(confinement, start, path,
			      flags & (O_NOFOLLOW | O_EXCL) ? 0 : PATH_FOLLOW, &to))
		return -1;
	autofree char *itself = format_text("/proc/self/fd/%d", to.fd);
	autoclose int fd = *to.name ? openat(to.fd, to.name, (flags & ~O_TRUNC) | O_NOFOLLOW, mode)
				    : open(itself, flags & ~O_TRUNC, mode);
	struct stat file, directory;
	if (fd < 0 || fstat(fd, &file) < 0 || fstat(to.fd, &directory) < 0)
		return -1;
	// Where another user may write, a second name may be their hard link to a file of root's.
	bool is_shared = directory.st_uid || (directory.st_mode & (S_IWGRP | S_IWOTH));
	if (!S_ISREG(file.st_mode))
		return take_fd(&fd);
	if (to.user == USER_SELF && *to.name && is_shared && file.st_nlink > 1) {
		errno = EPERM;
		return -1;
	}
	return (flags & O_TRUNC) && ftruncate(fd, 0) < 0 ? -1 : take_fd(&fd);
}
