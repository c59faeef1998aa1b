// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/upkeep.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>

#include "libop/base/broker.h"
#include "libop/base/clock.h"
#include "libop/base/directory.h"
#include "libop/base/units.h"

#define SETTLING_NS (500 * NS_PER_MS)
#define DISPLACED ".displaced" // ends the name of a file that was put in the place of a part

enum { COMPRESSION_LEVEL = 1, LEAST_ROOM = 16 << 10 };

static struct error *place_part(struct session *session, const struct session_part *part)
{
	return part_move(part->writer, session->directory, session->path, part->name,
			 &session->ownership);
}

// Takes the part's names.
static struct part_writer *add_part(struct session *session, struct session_part part)
{
	autofree char *path = concat(session->path, "/", part.name, NULL);
	part.writer = part_begin(path, COMPRESSION_LEVEL);
	vec_push(&session->parts, part);
	// Without a file it is held in memory, and session_flush says why.
	if (!session->trouble)
		error_free(place_part(session, &part));
	error_free(part_flush(part.writer));
	return part.writer;
}

struct part_writer *session_open_part(struct session *session)
{
	if (session->open)
		return session->open;
	autofree char *rank = session->job.ranks ? format_text(RANK_PREFIX "%u-", session->job.rank)
						 : xstrdup("");
	char *name = format_text("%s%" PRIu64 "-%d" PART_SUFFIX, rank, clock_ns(CLOCK_REALTIME),
				 getpid());
	session->is_open_taken = false;
	return session->open = add_part(session, (struct session_part){.name = name});
}

struct part_writer *session_create_draft(struct session *session, const char *name,
					 const char *final_name)
{
	session_drop_unused_part(session);
	unlinkat(session->directory, name, 0);
	session->open = add_part(session, (struct session_part){.name = xstrdup(name),
								.final_name = xstrdup(final_name)});
	session->is_open_taken = true;
	return part_ref(session->open);
}

static void use_final_name(struct session_part *part)
{
	free(part->name);
	part->name = take(part->final_name);
}

static void drop_part(struct session *session, size_t position)
{
	struct session_part *part = &session->parts.at[position];
	if (part->writer == session->open)
		session->open = NULL;
	part_destroy(part->writer);
	free(part->name);
	free(part->final_name);
	memmove(part, part + 1, (--session->parts.count - position) * sizeof(*part));
}

void session_drop_unused_part(struct session *session)
{
	if (!session->open || session->is_open_taken)
		return;
	unlinkat(session->directory, session->parts.at[session->parts.count - 1].name, 0);
	drop_part(session, session->parts.count - 1);
}

void session_drop_parts(struct session *session, bool abandon)
{
	session_drop_unused_part(session);
	for (size_t i = session->parts.count; i--;) {
		if (abandon)
			part_abandon(session->parts.at[i].writer);
		drop_part(session, i);
	}
	vec_free(&session->parts);
}

static bool is_at_its_name(const struct session *session, const struct session_part *part)
{
	return part_is_at(part->writer, session->directory, part->name);
}

bool session_has_lost_broker(void)
{
	return broker_is_connected() && poll(&(struct pollfd){.fd = broker_socket()}, 1, 0) > 0;
}

bool session_is_disturbed(const struct session *session)
{
	if (session_has_lost_broker())
		return false;
	if (!session_is_in_place(session))
		return true;
	if (!session->open)
		return false;
	const struct session_part *open = &session->parts.at[session->parts.count - 1];
	return part_has_file(open->writer) &&
	       (!is_at_its_name(session, open) || part_is_damaged(open->writer));
}

bool session_is_being_disturbed(struct session *session)
{
	if (!session_is_disturbed(session))
		session->disturbed_ns = 0;
	else if (!session->disturbed_ns)
		session->disturbed_ns = monotonic_ns();
	return session->disturbed_ns && monotonic_ns() - session->disturbed_ns < SETTLING_NS;
}

// A part that was only renamed within the session must not be in it twice.
static bool find_in_session(const struct session *session, struct session_part *part)
{
	if (is_at_its_name(session, part))
		return true;
	autostrings string_vec names = {0};
	session_list_parts(session, &names);
	vec_each (name, &names) {
		if (!part_is_at(part->writer, session->directory, *name))
			continue;
		free(part->name);
		part->name = take(*name);
		return true;
	}
	return false;
}

// What tending found.
struct findings {
	bool moved, damaged;
};

static void restart_if_damaged(struct session *session, struct session_part *part,
			       struct findings *findings)
{
	if (!part_is_damaged(part->writer))
		return;
	findings->damaged = true;
	// Its tables are no longer in memory. Reports read what they can, and name the damage.
	if (part_is_complete(part->writer))
		return part_abandon(part->writer);
	if (find_in_session(session, part))
		unlinkat(session->directory, part->name, 0);
	part_detach(part->writer, true, false);
}

// The daemon leaves a closed part where it is, and what is removed of the open one stays removed.
static void let_go_if_removed(struct session *session, struct session_part *part, bool is_named,
			      struct findings *findings)
{
	if (!part_has_file(part->writer))
		return;
	if (part->writer != session->open) {
		if (part_was_removed(part->writer)) {
			part_abandon(part->writer);
			findings->moved = true;
		}
		return;
	}
	if (!session->trouble && find_in_session(session, part))
		return;
	// A file of its name is most likely a copy, which lacks the latest samples.
	bool is_replaced = !session->trouble && faccessat(session->directory, part->name, F_OK,
							  AT_SYMLINK_NOFOLLOW) == 0;
	part_detach(part->writer, is_replaced, is_named && session->is_open_taken);
	findings->moved = true;
}

static struct error *bring_back(struct session *session, struct session_part *part,
				struct findings *findings)
{
	if (part_has_file(part->writer) && ((session->is_daemon && part->writer != session->open) ||
					    find_in_session(session, part)))
		return NULL;
	findings->moved |= part_has_file(part->writer);
	autofree char *displaced = concat(part->name, DISPLACED, NULL);
	renameat(session->directory, part->name, session->directory, displaced);
	return place_part(session, part);
}

static void tell(struct session *session, struct findings findings)
{
	if (!findings.moved && !findings.damaged)
		return;
	autofree char *when = format_moment(clock_ns(CLOCK_REALTIME) / NS_PER_US);
	if (findings.damaged)
		strings_add(
			&session->news,
			"A file of the session was cut or overwritten while it was being written, so samples from before %s are missing.",
			when);
	if (findings.moved && session->is_daemon)
		strings_add(
			&session->news,
			"The session, or a file of it, was removed, moved or replaced at %s; what was taken away is not in %s any more.",
			when, session->path);
	else if (findings.moved && !session->trouble)
		strings_add(
			&session->news,
			"The session was removed, moved or replaced while it was being written; this recording was put back, %s %s.",
			session->aside ? "beside another profiler's, as" : "in", session->path);
}

void session_tend(struct session *session, bool is_named)
{
	if (session_has_lost_broker())
		return;
	struct findings findings = {.moved = !session->trouble && !session_is_in_place(session)};
	bool was_away = session->trouble && !session->is_daemon;
	error_free(session->trouble);
	session->trouble = session_restore(session);
	for (size_t i = session->parts.count; i--;) {
		struct session_part *part = &session->parts.at[i];
		restart_if_damaged(session, part, &findings);
		if (session->is_daemon)
			let_go_if_removed(session, part, is_named, &findings);
		if (!session->trouble && !part_is_abandoned(part->writer)) {
			struct error *error = bring_back(session, part, &findings);
			if (error && part_has_file(part->writer))
				session->trouble = error;
			else
				error_free(error);
		}
		error_free(part_flush(part->writer));
		if (part->final_name && !session->trouble && part_is_complete(part->writer) &&
		    renameat(session->directory, part->name, session->directory,
			     part->final_name) == 0)
			use_final_name(part);
		// The others keep their descriptors, from which a removed part is copied back.
		if (part_is_abandoned(part->writer)
			    ? part->writer != session->open
			    : session->is_daemon && part_is_complete(part->writer))
			drop_part(session, i);
	}
	findings.moved |= was_away;
	tell(session, findings);
	session->disturbed_ns = session->trouble ? session->disturbed_ns : 0;
}

static struct error *flush_parts(struct session *session)
{
	vec_each (part, &session->parts)
		TRY(part_flush(part->writer));
	return NULL;
}

static struct error *copy_trouble(const struct session *session)
{
	return error_new("the session was removed or replaced, and cannot be made again: %s",
			 session->trouble->message);
}

struct error *session_flush(struct session *session)
{
	// Any other can go on in a file that has no name, and find it a place in the end.
	if (session->trouble && (session->is_daemon || session->is_repeatable))
		return copy_trouble(session);
	return flush_parts(session);
}

struct error *session_reserve(struct session *session, uint64_t bytes)
{
	TRY(session_flush(session));
	return part_reserve(session_open_part(session), LEAST_ROOM + bytes);
}

const char *session_rescue_directory(void)
{
	static char *path;
	const char *temporary = secure_getenv("TMPDIR");
	if (!path)
		path = format_text("%s/oplens-%" PRIu64 "-%d",
				   temporary && *temporary ? temporary : P_tmpdir,
				   clock_ns(CLOCK_REALTIME), getpid());
	return path;
}

// Moves every part to a session in the temporary directory. Returns its DIR, or NULL.
static char *rescue(struct session *session)
{
	autofree char *top = xstrdup(session_rescue_directory()),
		      *path = concat(top, "/samples/current", NULL);
	if (mkdir(top, 0700) < 0)
		return NULL;
	const struct ownership *owner = &session->ownership;
	autoclose int made = open(top, DIRECTORY_FLAGS | O_NOFOLLOW);
	file_give(made, owner->uid, owner->gid);
	autoclose int directory = directory_make_all(path, owner->uid, owner->gid);
	struct error *error = NULL;
	for (size_t i = 0; i < session->parts.count && !error; i++) {
		struct session_part *part = &session->parts.at[i];
		if (part->final_name)
			use_final_name(part);
		error = part_move(part->writer, directory, path, part->name, owner)
				?: part_flush(part->writer);
	}
	if (error) {
		error_free(error);
		directory_remove(AT_FDCWD, top);
		return NULL;
	}
	return take(top);
}

static struct error *finish_without_broker(struct session *session)
{
	autofree char *failure = error_to_message(flush_parts(session));
	return error_new(
		"the recording has ended, because oplens-broker, which opens files for it, was killed. %s is in %s/%s",
		failure ? "What could be written" : "All that was taken in", session->samples_path,
		session_own_name(session));
}

struct error *session_finish(struct session *session)
{
	if (session_has_lost_broker())
		return finish_without_broker(session);
	session_drop_unused_part(session);
	session_tend(session, true);
	struct error *error = session->trouble ? copy_trouble(session) : flush_parts(session);
	vec_each (part, &session->parts)
		if (!error && part->final_name)
			error = error_new("%s/%s could not be given its name", session->path,
					  part->name);
	if (!error || session->is_repeatable || !session->parts.count)
		return error;
	autofree char *elsewhere = rescue(session);
	session_drop_parts(session, true);
	if (elsewhere)
		return error_append(error, ". Nothing is lost: the %s is in --session-dir=%s",
				    session->is_daemon ? "last of the recording" : "recording",
				    elsewhere);
	if (session->trouble)
		return error;
	if (session->pending)
		session_set_aside(session);
	return error_append(error, ". What fitted is in %s", session->path);
}
