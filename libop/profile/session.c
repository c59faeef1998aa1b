// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/session.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/directory.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/profile/lock.h"
#include "libop/profile/upkeep.h"

#define PENDING ".new"
#define DOOMED ".old" // a session on its way out
#define KEPT_JOB "job-"
#define REGISTER ".job-"
#define TURNING ".turning" // is there while one rank begins the session for all
#define PATIENCE_NS (60 * NS_PER_S)

enum { RENAMES = 3 }; // of a rotation, at most

struct ownership ownership_of_invoker(void)
{
	const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
	uint64_t uid, gid;
	if (geteuid() == 0 && user && group && text_to_u64(user, &uid) && text_to_u64(group, &gid))
		return (struct ownership){.uid = uid, .gid = gid};
	return (struct ownership){.uid = -1, .gid = -1};
}

// A relative path follows the working directory if that is renamed, but not if it is removed.
static const char *top_path(const struct session *session)
{
	struct stat status;
	return file_is_at(session->start, AT_FDCWD, ".", 0) &&
			       fstat(session->start, &status) == 0 && status.st_nlink
		       ? session->given
		       : session->absolute;
}

const char *session_own_name(const struct session *session)
{
	return session->aside ? session->aside : session->pending ? PENDING : "current";
}

bool session_is_writing(const struct session *session, const char *name)
{
	vec_each (part, &session->parts)
		if (equal(part->name, name))
			return true;
	return false;
}

static void list_parts(int directory, string_vec *names)
{
	autostrings string_vec all = {0};
	file_list(&all, "/proc/self/fd/%d", directory);
	vec_each (name, &all)
		if (ends_with(*name, PART_SUFFIX))
			vec_push(names, take(*name));
}

// Whether a session has parts that are not ours; with `live`, that one who is no rank is writing.
static bool has_other_parts(const struct session *session, const char *name, bool live)
{
	autoclose int directory = openat(session->samples, name, DIRECTORY_FLAGS | O_NOFOLLOW);
	autostrings string_vec parts = {0};
	list_parts(directory, &parts);
	vec_each (part, &parts) {
		if (session_is_writing(session, *part) || (live && starts_with(*part, RANK_PREFIX)))
			continue;
		autoclose int fd = live ? file_open_regular(directory, *part) : -1;
		if (!live || (fd >= 0 && part_has_writer(fd, *part)))
			return true;
	}
	return false;
}

// A writer whose lock was removed is known by its part.
static struct error *take_lock(struct session *session)
{
	if (lock_is_held(session->samples, session->lock))
		return NULL;
	lock_drop(session->samples, &session->lock);
	TRY(lock_take(session->samples, session->samples_path, &session->ownership,
		      &session->lock));
	if (!has_other_parts(session, "current", true) && !has_other_parts(session, PENDING, true))
		return NULL;
	lock_drop(session->samples, &session->lock);
	return error_other_writer(session->samples_path);
}

static void replace_fd(int *fd, int other)
{
	close_indirect(fd);
	*fd = other;
}

static int make_own_directory(const struct session *session, int parent, const char *name)
{
	return directory_make(parent, name, O_NOFOLLOW, session->ownership.uid,
			      session->ownership.gid);
}

static struct error *open_samples(struct session *session)
{
	autoclose int top = directory_make_all(top_path(session), session->ownership.uid,
					       session->ownership.gid);
	if (top < 0)
		return error_unwritable(session->given);
	autoclose int samples = make_own_directory(session, top, "samples");
	if (samples < 0 || faccessat(samples, ".", W_OK, AT_EACCESS) < 0)
		return error_unwritable(session->samples_path);
	if (!lock_is_held(samples, session->lock))
		lock_drop(session->samples, &session->lock);
	replace_fd(&session->top, take_fd(&top));
	replace_fd(&session->samples, take_fd(&samples));
	return NULL;
}

static struct error *open_directory(struct session *session)
{
	if (session->pending && !directory_remove(session->samples, PENDING))
		return error_unwritable(session->samples_path);
	autoclose int directory =
		make_own_directory(session, session->samples, session_own_name(session));
	if (directory < 0 || faccessat(directory, ".", W_OK, AT_EACCESS) < 0)
		return error_unwritable(session->pending ? session->samples_path : session->path);
	replace_fd(&session->directory, take_fd(&directory));
	return NULL;
}

static struct error *session_begin(struct session *session)
{
	TRY(open_samples(session));
	if (session->job.ranks && session->pending)
		return NULL; // the first rank to commit begins it
	if (!session->job.ranks)
		TRY(take_lock(session));
	TRY(open_directory(session));
	return session->is_daemon ? NULL : session_reserve(session, 0);
}

struct error *session_open(const char *directory, enum session_mode mode,
			   struct ownership ownership, struct session **ret)
{
	autofree char *here = *directory == '/' ? NULL : getcwd(NULL, 0);
	struct session *session = xmalloc(sizeof(*session));
	*session = (struct session){
		.samples_path = format_text("%s/samples", directory),
		.path = format_text("%s/samples/current", directory),
		.given = xstrdup(directory),
		.absolute = here ? concat(here, "/", directory, NULL) : xstrdup(directory),
		.start = here ? open(".", O_PATH | O_CLOEXEC) : -1,
		.top = -1,
		.samples = -1,
		.directory = -1,
		.lock = -1,
		.signature = -1,
		.ownership = ownership,
		.job = mode == SESSION_DAEMON ? (struct job){0} : job_of_process(),
		.is_daemon = mode == SESSION_DAEMON,
	};
	session->adds = !session->job.ranks && mode == SESSION_ADD;
	session->pending = mode == SESSION_NEW || session->adds;
	session->appends = !session->pending;
	struct error *error = session_begin(session);
	if (error)
		session_close(session);
	else
		*ret = session;
	return error;
}

// A session that some rank may still be writing is saved under a name, and not deleted.
static char *name_after_previous(const struct session *session)
{
	autofree char *pattern =
		format_text("/proc/self/fd/%d/previous/" REGISTER "*/*", session->samples);
	cleanup(globfree) glob_t signatures = {0};
	glob(pattern, GLOB_NOSORT, NULL, &signatures);
	struct stat status;
	for (size_t i = 0; i < signatures.gl_pathc; i++)
		if (lstat(signatures.gl_pathv[i], &status) == 0 && !status.st_size)
			return format_text(KEPT_JOB "%" PRIu64,
					   clock_ns(CLOCK_REALTIME) / NS_PER_US);
	return xstrdup(DOOMED);
}

// What each session is renamed to is the name before its own.
#define ROTATION(session)                                          \
	{                                                          \
		(session)->evicted, "previous", "current", PENDING \
	}

static void end_rotation(struct session *session)
{
	free(take(session->evicted));
	directory_remove(session->samples, DOOMED);
}

// Gives back their names to the sessions that were to get those before position `end`.
static void undo_rotation(struct session *session, size_t end)
{
	const char *names[] = ROTATION(session);
	for (size_t i = end; i-- > session->first_rotated;)
		if (faccessat(session->samples, names[i + 1], F_OK, AT_SYMLINK_NOFOLLOW) < 0)
			renameat(session->samples, names[i], session->samples, names[i + 1]);
	free(take(session->evicted));
	session->pending = true;
}

// Nothing is deleted until end_rotation.
static struct error *begin_rotation(struct session *session)
{
	int samples = session->samples;
	session->evicted = name_after_previous(session);
	session->first_rotated = faccessat(samples, "current", F_OK, AT_SYMLINK_NOFOLLOW) < 0 ? 2
				 : faccessat(samples, "previous", F_OK, AT_SYMLINK_NOFOLLOW) < 0
					 ? 1
					 : 0;
	const char *names[] = ROTATION(session);
	directory_remove(samples, DOOMED);
	for (size_t i = session->first_rotated; i < RENAMES; i++) {
		if (renameat(samples, names[i + 1], samples, names[i]) == 0)
			continue;
		struct error *error =
			error_os(errno, "rename %s/%s", session->samples_path, names[i + 1]);
		undo_rotation(session, i);
		return error;
	}
	session->pending = false;
	return NULL;
}

static struct error *rotate(struct session *session)
{
	struct error *error = begin_rotation(session);
	if (!error) {
		end_rotation(session);
		return NULL;
	}
	session_set_aside(session);
	return error_append(error, "; the new profile is in %s", session->path);
}

struct error *session_prepare_commit(struct session *session)
{
	return session->pending && !session->adds && !session->job.ranks ? begin_rotation(session)
									 : NULL;
}

static char *unique_name(void)
{
	return format_text("recovered-%" PRIu64 "-%d", clock_ns(CLOCK_REALTIME) / NS_PER_S,
			   getpid());
}

// Takes the name.
static void use_name(struct session *session, char *name)
{
	free(session->aside);
	free(session->path);
	session->aside = name;
	session->path = concat(session->samples_path, "/", name, NULL);
	session->pending = false;
	lock_drop(session->samples, &session->lock);
}

void session_set_aside(struct session *session)
{
	autofree char *name = unique_name();
	bool renamed = renameat(session->samples, PENDING, session->samples, name) == 0;
	use_name(session, renamed ? take(name) : xstrdup(PENDING));
}

static void discard_pending(struct session *session)
{
	if (file_is_at(session->directory, session->samples, PENDING, AT_SYMLINK_NOFOLLOW))
		directory_remove(session->samples, PENDING);
}

static void sign_off(struct session *session)
{
	if (session->signature >= 0)
		file_write_at(session->signature, "\n", 1, 0);
	replace_fd(&session->signature, -1);
}

void session_close(struct session *session)
{
	if (!session)
		return;
	session_drop_parts(session, false);
	if (session->evicted)
		undo_rotation(session, RENAMES);
	if (session->pending)
		discard_pending(session);
	lock_drop(session->samples, &session->lock);
	sign_off(session);
	close_indirect(&session->directory);
	close_indirect(&session->samples);
	close_indirect(&session->top);
	close_indirect(&session->start);
	error_free(session->trouble);
	strings_free(&session->news);
	free(session->given);
	free(session->absolute);
	free(session->aside);
	free(session->samples_path);
	free(session->path);
	free(session);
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
	replace_fd(&session->directory, take_fd(&directory));
	session->signature = take_fd(&signature);
	session->pending = false;
	return true;
}

static struct error *begin_for_job(struct session *session)
{
	autofree char *own = register_name(&session->job);
	TRY(take_lock(session));
	TRY(open_directory(session));
	if (!session->parts.count)
		TRY(session_reserve(session, 0));
	autoclose int book = make_own_directory(session, session->directory, own);
	return book >= 0 && join(session, PENDING) ? rotate(session)
						   : error_unwritable(session->samples_path);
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
			if (session->pending)
				discard_pending(session);
			lock_drop(session->samples, &session->lock);
			unlinkat(session->samples, TURNING, AT_REMOVEDIR);
			return error;
		}
		if (errno != EEXIST)
			return error_unwritable(session->samples_path);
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
			return error_unwritable(session->path);
	return NULL;
}

static bool is_named(const struct session *session, const char *name)
{
	return file_is_at(session->directory, session->samples, name, AT_SYMLINK_NOFOLLOW);
}

// A job's session is renamed by the runs that come after it.
static bool is_job_kept(const struct session *session)
{
	autostrings string_vec names = {0};
	file_list(&names, "/proc/self/fd/%d", session->samples);
	vec_each (name, &names)
		if ((equal(*name, "previous") || starts_with(*name, KEPT_JOB)) &&
		    is_named(session, *name))
			return true;
	return false;
}

bool session_is_in_place(const struct session *session)
{
	autofree char *samples = concat(top_path(session), "/samples", NULL);
	errno = 0;
	// A path that we may no longer follow says nothing.
	if (!file_is_at(session->samples, AT_FDCWD, samples, 0) && errno != EACCES)
		return false;
	return is_named(session, session_own_name(session)) ||
	       (session->job.ranks && (session->pending || is_job_kept(session)));
}

static struct error *restore_current(struct session *session)
{
	if (session->job.ranks && !session->appends) {
		sign_off(session);
		session->pending = true;
		struct error *error = commit_rank(session);
		session->pending = false;
		return error;
	}
	if (!session->job.ranks)
		TRY(take_lock(session));
	// Another run may have come and gone.
	if (!session->pending && !session->appends && has_other_parts(session, "current", false))
		return error_other_writer(session->samples_path);
	return open_directory(session);
}

struct error *session_restore(struct session *session)
{
	if (session_is_in_place(session)) {
		if (!session->job.ranks && !session->aside)
			error_free(
				take_lock(session)); // whoever has it now sees our part, and leaves
		return NULL;
	}
	TRY(open_samples(session));
	if (session_is_in_place(session))
		return NULL;
	if (!session->aside) {
		struct error *error = restore_current(session);
		if (!error || session->is_daemon)
			return error;
		error_free(error);
		use_name(session, unique_name());
	}
	return open_directory(session);
}

struct error *session_commit(struct session *session)
{
	if (session->evicted)
		end_rotation(session);
	if (session->parts.count && !session->open)
		TRY(session_finish(session));
	else if (session->pending)
		session_tend(session, false);
	if (!session->pending)
		return NULL;
	if (!session->job.ranks)
		return session->adds ? add_to_current(session) : rotate(session);
	TRY(commit_rank(session));
	error_free(session_reserve(session, 0)); // the first write will tell
	return NULL;
}

struct error *session_create_part(struct session *session, struct part_writer **ret)
{
	if (session->job.ranks && session->pending)
		TRY(session_commit(session));
	*ret = part_ref(session_open_part(session));
	session->is_open_taken = true;
	return NULL;
}

void session_list_parts(const struct session *session, string_vec *names)
{
	list_parts(session->directory, names);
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
	TRY(session_restore(session));
	session_drop_unused_part(session);
	autostrings string_vec parts = {0};
	session_list_parts(session, &parts);
	if (name && !parts.count)
		return NULL;
	// Out of sight first, since a compaction may add a file while the others are being removed.
	int samples = session->samples;
	directory_remove(samples, DOOMED);
	if (renameat(samples, "current", samples, name ? name : DOOMED) < 0 &&
	    (name || !directory_remove(samples, "current")))
		return error_os(errno, "%s %s", name ? "rename" : "erase", session->path);
	if (!name)
		session_drop_parts(session, true);
	directory_remove(samples, DOOMED);
	// If there is no room for it, the old one is saved all the same, and upkeep tries again.
	error_free(open_directory(session));
	return NULL;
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

int session_open_file(const struct session *session, const char *name, int mode)
{
	if (mode == O_TRUNC)
		unlinkat(session->samples, name, 0);
	return file_open_own(session->samples, name, mode == O_TRUNC ? O_RDWR : O_WRONLY | O_APPEND,
			     session->ownership.private ? 0600 : 0666, &session->ownership);
}

struct error *session_open_log(const struct session *session, const char *name, int mode,
			       FILE **ret)
{
	int fd = session_open_file(session, name, mode);
	*ret = fd < 0 ? NULL : fdopen(fd, "a");
	return *ret ? NULL : error_os(errno, "write %s/%s", session->samples_path, name);
}
