// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/session.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/directory.h"
#include "libop/base/file.h"
#include "libop/base/text.h"

#define PENDING ".new"
#define LOCK ".lock"
#define REGISTER ".job-"
#define TURNING ".turning" // is there while one rank begins the session for all
#define PATIENCE_NS (60 * NS_PER_S)

struct ownership ownership_of_invoker(void)
{
	const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
	uint64_t uid, gid;
	if (geteuid() == 0 && user && group && text_to_u64(user, &uid) && text_to_u64(group, &gid))
		return (struct ownership){.uid = uid, .gid = gid};
	return (struct ownership){.uid = -1, .gid = -1};
}

// Opens a plain file of the session directory, and never another through a link to it.
static int open_own_file(const struct session *session, const char *name, int flags, mode_t mode)
{
	flags |= O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
	autoclose int fd = openat(session->samples, name, flags | O_CREAT | O_EXCL, mode);
	if (fd >= 0)
		file_give(fd, session->ownership.uid, session->ownership.gid);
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
static struct error *take_lock(struct session *session)
{
	for (;;) {
		autoclose int fd = open_own_file(session, LOCK, 0, 0622);
		struct stat status;
		if (fd < 0 && errno != ENOENT)
			return unwritable(session->samples_path);
		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
			return error_new(
				"another profiler is writing to %s; wait for it, or choose another place with --session-dir",
				session->samples_path);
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

static void drop_lock(struct session *session)
{
	if (session->lock >= 0) {
		unlinkat(session->samples, LOCK, 0);
		close(take_fd(&session->lock));
	}
}

static int make_own_directory(const struct session *session, int parent, const char *name)
{
	return directory_make(parent, name, O_NOFOLLOW, session->ownership.uid,
			      session->ownership.gid);
}

static struct error *session_prepare(struct session *session, const char *directory)
{
	session->top =
		directory_make_all(directory, session->ownership.uid, session->ownership.gid);
	if (session->top < 0)
		return unwritable(directory);
	session->samples = make_own_directory(session, session->top, "samples");
	if (session->samples < 0 || faccessat(session->samples, ".", W_OK, AT_EACCESS) < 0)
		return unwritable(session->samples_path);
	return session->job.ranks ? NULL : take_lock(session);
}

static struct error *session_begin(struct session *session, bool append)
{
	if (!append && !directory_remove(session->samples, PENDING))
		return unwritable(session->samples_path);
	session->directory =
		make_own_directory(session, session->samples, append ? "current" : PENDING);
	if (session->directory < 0 || faccessat(session->directory, ".", W_OK, AT_EACCESS) < 0)
		return unwritable(append ? session->path : session->samples_path);
	session->pending = !append;
	return NULL;
}

struct error *session_open(const char *directory, enum session_mode mode,
			   struct ownership ownership, struct session **ret)
{
	struct session *session = xmalloc(sizeof(*session));
	*session = (struct session){
		.samples_path = format_text("%s/samples", directory),
		.path = format_text("%s/samples/current", directory),
		.top = -1,
		.samples = -1,
		.directory = -1,
		.lock = -1,
		.signature = -1,
		.ownership = ownership,
		.job = mode == SESSION_DAEMON ? (struct job){0} : job_of_process(),
	};
	struct error *error = session_prepare(session, directory);
	session->pending = session->job.ranks && mode == SESSION_NEW;
	session->adds = !session->job.ranks && mode == SESSION_ADD;
	if (!error && !session->pending)
		error = session_begin(session, mode != SESSION_NEW && !session->adds);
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
	if (session->pending && session->lock >= 0)
		directory_remove(session->samples, PENDING);
	drop_lock(session);
	if (session->signature >= 0)
		file_write_at(session->signature, "\n", 1, 0);
	close_indirect(&session->signature);
	close_indirect(&session->directory);
	close_indirect(&session->samples);
	close_indirect(&session->top);
	free(session->samples_path);
	free(session->path);
	free(session);
}

// A session that some rank may still be writing is saved under a name, and not deleted.
static bool clear_previous(const struct session *session)
{
	autofree char *pattern =
		format_text("/proc/self/fd/%d/previous/" REGISTER "*/*", session->samples);
	cleanup(globfree) glob_t signatures = {0};
	glob(pattern, GLOB_NOSORT, NULL, &signatures);
	for (size_t i = 0; i < signatures.gl_pathc; i++) {
		struct stat status;
		if (lstat(signatures.gl_pathv[i], &status) < 0 || status.st_size)
			continue;
		autofree char *name =
			format_text("job-%" PRIu64, clock_ns(CLOCK_REALTIME) / NS_PER_US);
		return renameat(session->samples, "previous", session->samples, name) == 0;
	}
	return directory_remove(session->samples, "previous");
}

static struct error *rotate(struct session *session)
{
	int samples = session->samples;
	// From here on the new session is kept, whatever becomes of its name.
	session->pending = false;
	if (faccessat(samples, "current", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
	    (!clear_previous(session) || renameat(samples, "current", samples, "previous") < 0))
		return error_append(error_os(errno, "replace %s/previous", session->samples_path),
				    "; the new profile is in " PENDING " beside it");
	if (renameat(samples, PENDING, samples, "current") < 0)
		return error_os(errno, "create %s", session->path);
	return NULL;
}

// A job's session has a directory named after the job, in which each rank signs once.
static char *register_name(const struct job *job)
{
	return format_text(REGISTER "%" PRIx64, job->token);
}

// Fails for a session of another job, or of an earlier one that had the same token.
static bool join(struct session *session, const char *name)
{
	autofree char *own = register_name(&session->job),
		      *rank = format_text("%u", session->job.rank);
	autoclose int directory = openat(session->samples, name, DIRECTORY_FLAGS | O_NOFOLLOW);
	autoclose int book = openat(directory, own, DIRECTORY_FLAGS | O_NOFOLLOW);
	autoclose int signature = openat(book, rank, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (signature < 0)
		return false;
	close_indirect(&session->directory);
	session->directory = take_fd(&directory);
	session->signature = take_fd(&signature);
	session->pending = false;
	return true;
}

static struct error *begin_for_job(struct session *session)
{
	autofree char *own = register_name(&session->job);
	TRY(take_lock(session));
	TRY(session_begin(session, false));
	autoclose int book = make_own_directory(session, session->directory, own);
	TRY(book >= 0 && join(session, PENDING) ? rotate(session)
						: unwritable(session->samples_path));
	drop_lock(session);
	return NULL;
}

// Another job, or this one's next command, may have begun meanwhile.
static bool join_either(struct session *session)
{
	return join(session, "previous") || join(session, "current");
}

// Hosts share no locks, but on any file system one mkdir alone succeeds.
static struct error *commit_rank(struct session *session)
{
	for (uint64_t since_ns = monotonic_ns(); !join_either(session);) {
		if (mkdirat(session->samples, TURNING, 0777) == 0) {
			struct error *error = join_either(session) ? NULL : begin_for_job(session);
			unlinkat(session->samples, TURNING, AT_REMOVEDIR);
			return error;
		}
		if (errno != EEXIST)
			return unwritable(session->samples_path);
		if (monotonic_ns() - since_ns > PATIENCE_NS)
			return error_new(
				"a rank was stopped while it began a session; remove %s/" TURNING
				" if no job is starting",
				session->samples_path);
		usleep(5000 + session->job.rank % 1000 * 50);
	}
	return NULL;
}

static struct error *add_to_current(struct session *session)
{
	autoclose int current = make_own_directory(session, session->samples, "current");
	autostrings string_vec parts = {0};
	session_list_parts(session, &parts);
	vec_each (name, &parts)
		if (current < 0 || renameat(session->directory, *name, current, *name) < 0)
			return unwritable(session->path);
	return NULL;
}

struct error *session_commit(struct session *session)
{
	return !session->pending    ? NULL
	       : session->job.ranks ? commit_rank(session)
	       : session->adds	    ? add_to_current(session)
				    : rotate(session);
}

struct error *session_create_part(struct session *session, int level, struct part_writer **ret)
{
	if (session->job.ranks)
		TRY(session_commit(session));
	autofree char *rank = session->job.ranks ? format_text(RANK_PREFIX "%u-", session->job.rank)
						 : xstrdup("");
	autofree char *name = format_text("%s%" PRIu64 "-%d" PART_SUFFIX, rank,
					  clock_ns(CLOCK_REALTIME), getpid());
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
		 : !directory_remove(session->samples, "current"))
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
