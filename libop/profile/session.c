// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/session.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/text.h"

#define PENDING ".new"
#define LOCK ".lock"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

struct ownership ownership_of_invoker(void)
{
	const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
	uint64_t uid, gid;
	if (geteuid() == 0 && user && group && text_to_u64(user, &uid) && text_to_u64(group, &gid))
		return (struct ownership){.uid = uid, .gid = gid};
	return (struct ownership){.uid = -1, .gid = -1};
}

// Some file systems have no owners, or keep root from choosing them; the files are usable anyway.
static void give(int fd, const struct ownership *ownership)
{
	if (ownership->uid != (uid_t)-1 && fchown(fd, ownership->uid, ownership->gid) < 0)
		errno = 0;
}

static int make_directory(int parent, const char *name, int flags,
			  const struct ownership *ownership)
{
	bool made = mkdirat(parent, name, 0777) == 0;
	if (!made && errno != EEXIST && faccessat(parent, name, F_OK, 0) < 0)
		return mkdirat(parent, name, 0777); // for its errno
	int fd = openat(parent, name, DIRECTORY_FLAGS | (made ? O_NOFOLLOW : flags));
	if (made && fd >= 0)
		give(fd, ownership);
	return fd;
}

static int make_directories(const char *path, const struct ownership *ownership)
{
	int fd = open(path, DIRECTORY_FLAGS);
	if (fd >= 0 || errno != ENOENT || !*path)
		return fd;
	autofree char *parent = xstrdup(path);
	for (char *slash = parent; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		autoclose int made = access(parent, F_OK) == 0
					     ? -1
					     : make_directory(AT_FDCWD, parent, 0, ownership);
	}
	return make_directory(AT_FDCWD, path, 0, ownership);
}

static bool remove_tree(int parent, const char *name)
{
	if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
		return true;
	int fd = openat(parent, name, DIRECTORY_FLAGS | O_NOFOLLOW);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return false;
	for (struct dirent *entry; (entry = readdir(directory));)
		if (!equal(entry->d_name, ".") && !equal(entry->d_name, ".."))
			remove_tree(fd, entry->d_name);
	closedir(directory);
	return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

// Opens a plain file of the session directory, and never another through a link to it.
static int open_own_file(const struct session *session, const char *name, int flags, mode_t mode)
{
	flags |= O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
	autoclose int fd = openat(session->samples, name, flags | O_CREAT | O_EXCL, mode);
	if (fd >= 0)
		give(fd, &session->ownership);
	else if (errno == EEXIST)
		fd = openat(session->samples, name, flags);
	struct stat status;
	if (fd >= 0 &&
	    (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1)) {
		errno = EPERM;
		return -1;
	}
	return take_fd(&fd);
}

static struct error *unwritable(const char *path)
{
	return error_append(error_os(errno, "write in %s", path),
			    "; choose another place with --session-dir");
}

// Not on the directory itself, which any reader could lock.
static struct error *take_lock(struct session *session, const char *directory)
{
	for (;;) {
		autoclose int fd = open_own_file(session, LOCK, 0, 0622);
		struct stat status;
		if (fd < 0 && errno != ENOENT)
			return unwritable(session->samples_path);
		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
			return error_new(
				"another profiler is writing to %s; wait for it, or choose another place with --session-dir",
				directory);
		// The last writer may have removed the file meanwhile.
		if (fstat(fd < 0 ? session->samples : fd, &status) < 0 ||
		    (fd < 0 && !status.st_nlink))
			return unwritable(session->samples_path);
		if (fd >= 0 && status.st_nlink) {
			session->lock = take_fd(&fd);
			return NULL;
		}
	}
}

static struct error *session_prepare(struct session *session, const char *directory)
{
	session->top = make_directories(directory, &session->ownership);
	if (session->top < 0)
		return unwritable(directory);
	session->samples = make_directory(session->top, "samples", O_NOFOLLOW, &session->ownership);
	return session->samples < 0 ? unwritable(session->samples_path)
				    : take_lock(session, directory);
}

static struct error *session_begin(struct session *session, bool append)
{
	if (!append && !remove_tree(session->samples, PENDING))
		return unwritable(session->samples_path);
	session->directory = make_directory(session->samples, append ? "current" : PENDING,
					    O_NOFOLLOW, &session->ownership);
	if (session->directory < 0 || faccessat(session->directory, ".", W_OK, AT_EACCESS) < 0)
		return unwritable(append ? session->path : session->samples_path);
	session->pending = !append;
	return NULL;
}

struct error *session_open(const char *directory, bool append, struct ownership ownership,
			   struct session **ret)
{
	struct session *session = xmalloc(sizeof(*session));
	*session = (struct session){
		.samples_path = format_text("%s/samples", directory),
		.path = format_text("%s/samples/current", directory),
		.top = -1,
		.samples = -1,
		.directory = -1,
		.lock = -1,
		.ownership = ownership,
	};
	struct error *error = session_prepare(session, directory);
	if (!error)
		error = session_begin(session, append);
	if (error)
		session_close(session);
	else
		*ret = session;
	return error;
}

void session_close(struct session *session)
{
	if (!session)
		return;
	if (session->pending)
		remove_tree(session->samples, PENDING);
	if (session->lock >= 0)
		unlinkat(session->samples, LOCK, 0);
	close_indirect(&session->directory);
	close_indirect(&session->samples);
	close_indirect(&session->top);
	close_indirect(&session->lock);
	free(session->samples_path);
	free(session->path);
	free(session);
}

struct error *session_commit(struct session *session)
{
	int samples = session->samples;
	if (!session->pending)
		return NULL;
	// From here on the new session is kept, whatever becomes of its name.
	session->pending = false;
	if (faccessat(samples, "current", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
	    (!remove_tree(samples, "previous") ||
	     renameat(samples, "current", samples, "previous") < 0))
		return error_append(error_os(errno, "replace %s/previous", session->samples_path),
				    "; the new profile is in " PENDING " beside it");
	if (renameat(samples, PENDING, samples, "current") < 0)
		return error_os(errno, "create %s", session->path);
	return NULL;
}

struct error *session_create_part(struct session *session, int level, struct part_writer **ret)
{
	autofree char *name =
		format_text("%" PRIu64 "-%d" PART_SUFFIX, clock_ns(CLOCK_REALTIME), getpid());
	return part_create(session->directory, session->path, name, &session->ownership, level,
			   ret);
}

void session_list_parts(const struct session *session, string_vec *names)
{
	autostrings string_vec all = {0};
	file_list(&all, "/proc/self/fd/%d", session->directory);
	vec_each (name, &all)
		if (ends_with(*name, PART_SUFFIX))
			vec_push(names, take(*name));
}

struct error *session_check_name(const struct session *session, const char *name)
{
	if (name && (!*name || *name == '.' || strpbrk(name, "/,") || strlen(name) > NAME_MAX))
		return error_new(
			"a session's name may not be empty, begin with a dot, or hold a slash or a comma");
	if (name && faccessat(session->samples, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return error_new("%s/%s exists already; choose another name", session->samples_path,
				 name);
	return NULL;
}

struct error *session_renew(struct session *session, const char *name)
{
	autostrings string_vec parts = {0};
	session_list_parts(session, &parts);
	if (name && !parts.count)
		return NULL;
	if (name ? renameat(session->samples, "current", session->samples, name) < 0
		 : !remove_tree(session->samples, "current"))
		return error_os(errno, "%s %s", name ? "rename" : "erase", session->path);
	close(take_fd(&session->directory));
	return session_begin(session, true);
}

void session_mark(const struct session *session, const char *name, const char *text)
{
	unlinkat(session->top, name, 0);
	autoclose int fd =
		text ? openat(session->top, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)
		     : -1;
	if (fd >= 0)
		file_write_at(fd, text, strlen(text), 0);
}

struct error *session_open_log(const struct session *session, const char *name, int mode,
			       FILE **ret)
{
	if (mode == O_TRUNC)
		unlinkat(session->samples, name, 0);
	int fd = open_own_file(session, name, O_APPEND, session->ownership.private ? 0600 : 0666);
	*ret = fd < 0 ? NULL : fdopen(fd, "a");
	return *ret ? NULL : error_os(errno, "write %s/%s", session->samples_path, name);
}
