// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A session directory, as its writer sees it: DIR/samples holds the sessions `current`,
 * `previous` and saved ones, each a directory of parts. Nothing below DIR is reached through a
 * symbolic link, so root may write in a directory that another user controls.
 */
#pragma once

#include "libop/profile/job.h"
#include "libop/profile/part.h"

#define SESSION_LOCAL_DIR "oprofile_data"
#define SESSION_SYSTEM_DIR "/var/lib/oprofile"

struct session {
	char *samples_path, *path;   // DIR/samples, and the session that is being written
	int top, samples, directory; // DIR, DIR/samples, and the session
	int lock;
	int signature; // a rank's file in the session, which is empty until the rank is done
	struct ownership ownership;
	struct job job; // whose ranks all write in the session
	bool pending;	// it is not `current` yet
	bool adds;	// to `current`, and does not replace it
};

// The user who ran sudo, if one did.
struct ownership ownership_of_invoker(void);

enum session_mode {
	SESSION_NEW, // is begun out of sight: earlier ones are untouched until session_commit
	SESSION_APPEND,
	SESSION_ADD,	// appends all or nothing, at session_commit; a rank of a job simply appends
	SESSION_DAEMON, // appends, and is never shared with the other ranks of a job
};

// Creates what is missing, and takes the writer's lock unless the process is a rank of a job.
struct error *session_open(const char *directory, enum session_mode mode,
			   struct ownership ownership, struct session **ret);
// Discards a session that was not committed.
void session_close(struct session *session);
// Makes the new session `current`, and the one that was, `previous`; once for a whole job.
struct error *session_commit(struct session *session);
struct error *session_create_part(struct session *session, int level, struct part_writer **ret);
void session_list_parts(const struct session *session, string_vec *names);
// Whether the session can be saved under that name. NULL passes.
struct error *session_check_name(const struct session *session, const char *name);
// Begins an empty `current`. What it held is saved under the name, or erased if that is NULL.
struct error *session_renew(struct session *session, const char *name);
// Replaces a small file in DIR that scripts look at, or removes it if the text is NULL.
void session_mark(const struct session *session, const char *name, const char *text);
// Opens a file beside the sessions for writing; `mode` is O_APPEND or O_TRUNC.
struct error *session_open_log(const struct session *session, const char *name, int mode,
			       FILE **ret);
