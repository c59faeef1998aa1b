// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where the broker writes, and with whose rights. A path is followed one name at a time, through
 * descriptors, so that nobody can change it between the check and the use. Two rules apply:
 *
 * - From a directory of the user who ran sudo onward, all is done with that user's rights. So is
 *   what is made in a directory that is open to all, like /tmp.
 * - Any other user's symbolic link is followed only to where that user may write.
 */
#pragma once

#include "libop/privilege/confine.h"

// Where a path has led. It holds no symbolic link that is still to be followed.
struct destination {
	int fd;	    // the directory; or the file itself, if the name is empty
	char *name; // in that directory, where it need not exist
	uid_t user; // whose rights apply there, or USER_SELF
};

enum path_use {
	PATH_FOLLOW = 1 << 0,	// a symbolic link at the end of the path is followed too
	PATH_ANCESTOR = 1 << 1, // a directory that is to hold a place will do
};

/*
 * Fails unless the path, from that directory, leads into one of the confinement's places. The cause
 * is in errno. Either way the caller deinitialises the destination, and may be acting for its user.
 */
bool destination_find(const struct confinement *confinement, int directory, const char *path,
		      unsigned use, struct destination *ret);
void destination_deinit(struct destination *to);
// As openat, for writing. The caller may be left acting for a user.
int places_open(const struct confinement *confinement, int start, const char *path, int flags,
		mode_t mode);
