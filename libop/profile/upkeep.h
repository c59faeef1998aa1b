// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Keeps the parts that are being written in their session, whatever is done to its files, and
 * their bytes safe while the disk is full.
 *
 * A part that is removed, moved or replaced is copied back from its open descriptor. The daemon
 * alone brings back no samples, since its files are deleted to free space. A part that is cut or
 * overwritten is begun again, with what is still sound. What cannot be written stays in memory, and
 * in the end goes to a temporary directory. Each such event adds a sentence to the session's news.
 *
 * One thread at a time calls these; any may be writing to the parts meanwhile.
 */
#pragma once

#include "libop/profile/session.h"

// The part for the next entries, which is begun if there is none. The session owns it.
struct part_writer *session_open_part(struct session *session);
/*
 * In place of session_create_part: a part under a name that readers pass over. Once it is complete,
 * session_tend renames it over whatever has the final name.
 */
struct part_writer *session_create_draft(struct session *session, const char *name,
					 const char *final_name);
// Removes the open part, if it has only served to reserve room.
void session_drop_unused_part(struct session *session);
// Lets go of all parts. With `abandon`, what is still to be written to them is thrown away.
void session_drop_parts(struct session *session, bool abandon);

/*
 * Whether this process is confined and its broker has died. Files that are open can still be
 * written, but no other can be reached: the recording should end, and session_finish says why.
 */
bool session_has_lost_broker(void);
// Whether the session, or the file of its open part, is not as it was left.
bool session_is_disturbed(const struct session *session);
// Whether that began a moment ago. A removal may be under way, which new files would make fail.
bool session_is_being_disturbed(struct session *session);
// Puts everything back, and writes what is held. `is_named`: the open part lacks no names.
void session_tend(struct session *session, bool is_named);
// Tries to write what is held, and says why something is not stored in the session.
struct error *session_flush(struct session *session);
// Makes sure that the open part has room for this many bytes, and for its last names and its end.
struct error *session_reserve(struct session *session, uint64_t bytes);
// Call it once every part has ended. An error says where the recording is, if not in the session.
struct error *session_finish(struct session *session);
// Where this process stores a recording that its session cannot take. It is made only then.
const char *session_rescue_directory(void);
