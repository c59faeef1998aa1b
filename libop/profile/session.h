// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A session directory, as its writer sees it: DIR/samples holds the sessions `current`,
 * `previous` and saved ones, each a directory of parts. Nothing below DIR is reached through a
 * symbolic link, so root may write in a directory that another user controls. This file keeps the
 * directories; upkeep.h keeps the parts in them.
 */
#pragma once

#include "libop/profile/job.h"
#include "libop/profile/part.h"

#define SESSION_LOCAL_DIR "oprofile_data"
#define SESSION_SYSTEM_DIR "/var/lib/oprofile"

struct session {
	char *samples_path, *path;   // DIR/samples, and the session that is being written
	int top, samples, directory; // DIR, DIR/samples, and the session
	char *given, *absolute;	     // DIR as the user named it, and from the root
	int start;		     // the working directory in which they did
	char *aside;		     // its name in DIR/samples, if another has taken `current`
	char *evicted; // until a prepared commit is made: the name that `previous` has got
	size_t first_rotated;
	int lock;
	int signature; // a rank's file in the session, which is empty until the rank is done
	struct ownership ownership;
	struct job job; // whose ranks all write in the session
	bool pending;	// it is not `current` yet
	bool adds;	// to `current` when it is committed, and does not replace it
	bool appends;	// it is `current` from the start, whatever that holds
	bool is_daemon;
	bool is_repeatable; // the source can be read again, so a failed write is simply an error

	// What upkeep.h looks after.
	VEC(struct session_part {
		struct part_writer *writer; // a reference
		char *name, *final_name;    // the second is a draft's, and otherwise NULL
	}) parts;
	struct part_writer *open; // the last of them, if that is to get the next entries
	bool is_open_taken;	  // by session_create_part; until then it only reserves room
	uint64_t disturbed_ns;	  // when something was first seen to be out of place, or 0
	struct error *trouble;	  // why it could not be put back, or NULL
	string_vec news;	  // what the user should be told; whoever does takes them out
};

// The user who ran sudo, if one did.
struct ownership ownership_of_invoker(void);

enum session_mode {
	SESSION_NEW, // is begun out of sight: earlier ones are untouched until session_commit
	SESSION_APPEND,
	SESSION_ADD,	// appends all or nothing, at session_commit; a rank of a job simply appends
	SESSION_DAEMON, // appends, and is never shared with the other ranks of a job
};

/*
 * Creates what is missing, and takes the writer's lock unless the process is a rank of a job. But
 * for the daemon, it fails if there is no room to begin.
 */
struct error *session_open(const char *directory, enum session_mode mode,
			   struct ownership ownership, struct session **ret);
// Discards a session that was not committed.
void session_close(struct session *session);
/*
 * Does the renaming of session_commit ahead of it, in a way that session_close undoes. A command
 * that begins by deleting the sessions then finds them at rest.
 */
struct error *session_prepare_commit(struct session *session);
/*
 * Makes the new session `current`, and the one that was, `previous`; once for a whole job. If its
 * parts have been written, it calls session_finish first.
 */
struct error *session_commit(struct session *session);
// The part for the next entries, with a reference. It stays that until session->open is cleared.
struct error *session_create_part(struct session *session, struct part_writer **ret);
// Whether the path that the user gave still leads to the session.
bool session_is_in_place(const struct session *session);
/*
 * Makes the session and its lock again where they are missing. If another profiler has taken its
 * place, that is an error for the daemon, and any other session gets a name of its own.
 */
struct error *session_restore(struct session *session);
// Keeps a session that is not committed under a name of its own.
void session_set_aside(struct session *session);
void session_list_parts(const struct session *session, string_vec *names);
// Whether that is the name of a part that this process still has open.
bool session_is_writing(const struct session *session, const char *name);
// The name of the directory, in samples/, that it writes to at present.
const char *session_own_name(const struct session *session);
// Whether the session can be saved under that name. NULL passes.
struct error *session_check_name(const struct session *session, const char *name);
// Begins an empty `current`. What it held is saved under the name, or erased if that is NULL.
struct error *session_renew(struct session *session, const char *name);
// Replaces a small file in DIR that scripts look at, or removes it if the text is NULL.
void session_mark(const struct session *session, const char *name, const char *text);
// Opens a file beside the sessions for writing; `mode` is O_APPEND or O_TRUNC.
int session_open_file(const struct session *session, const char *name, int mode);
// The same, as a stream.
struct error *session_open_log(const struct session *session, const char *name, int mode,
			       FILE **ret);
