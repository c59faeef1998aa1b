// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The lock that gives a directory of sessions one writer: an flock on a file in it, and not on the
 * directory itself, which any reader could lock. The file also names its holder, and where the
 * file system has no locks, it counts as held for as long as that process may be running.
 */
#pragma once

#include "libop/profile/part.h"

// `path` is the directory's, for messages. *ret is a descriptor for lock_drop.
struct error *lock_take(int directory, const char *path, const struct ownership *ownership,
			int *ret);
// False once its file has been removed or replaced.
bool lock_is_held(int directory, int lock);
// Accepts -1, and leaves that.
void lock_drop(int directory, int *lock);

// The error for a directory that another is writing to, and for errno in one that we cannot write.
struct error *error_other_writer(const char *path);
struct error *error_unwritable(const char *path);
// Opens or creates a plain file for writing, and never another through a link to it.
int file_open_own(int directory, const char *name, int flags, mode_t mode,
		  const struct ownership *ownership);
