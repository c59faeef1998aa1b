// SPDX-License-Identifier: GPL-2.0-or-later
/* Making and removing directories. The cause of a failure is left in errno. */
#pragma once
#include <fcntl.h>

#include "libop/base/alloc.h"

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

// Gives a file to a user, unless that is -1.
void file_give(int fd, uid_t uid, gid_t gid);
// Opens a directory, which it makes for that user if need be. `flags` are for one that is there.
int directory_make(int parent, const char *name, int flags, uid_t uid, gid_t gid);
// The same, with all the directories above it.
int directory_make_all(const char *path, uid_t uid, gid_t gid);

// What is made from a private session is for its owner alone, as the session is.
static inline mode_t mode_for(bool private, mode_t usual)
{
	return usual & (private ? 0700 : 0777);
}

// As directory_make_all.
int directory_make_for_export(const char *path, bool private);
// Opens a file for writing, and does not yet empty it.
int file_create_for_export(const char *path, bool private);

// Removes a file, or a directory with all that is in it. Links are not followed.
bool directory_remove(int parent, const char *name);
// Replaces `path` at one stroke with a copy of an open file, its permissions and its times.
bool directory_put_copy(int fd, const char *path, bool private);
// A path with "." and ".." worked out, from "/", above which it cannot climb.
char *path_without_dots(const char *path);
