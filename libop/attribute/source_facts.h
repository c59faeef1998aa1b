// SPDX-License-Identifier: GPL-2.0-or-later
/* What a session keeps of a source file, so that a report shows only the right one, and safely. */
#pragma once

#include "libop/profile/profile.h"

/*
 * Returns the string of a path that the image names, or 0 for NULL. The first time, it notes which
 * version of the file this is, and on whose behalf it may be read.
 */
uint32_t source_facts_add(struct profile *profile, const struct image *image, const char *path);

/*
 * A value of FACT_SOURCE is the fingerprint in hexadecimal; optionally '/', the user, and 'c' for a
 * container; '>' if the file is newer than its binary, or else a space; and the path.
 */
struct source_fact {
	uint64_t fingerprint; // 0 if the recording did not read the file
	uid_t user;	      // who named it; USER_SELF for the one who recorded
	bool in_container;    // its path is one under another root directory
	bool is_newer;	      // than its binary
};

// Fills in what a value of FACT_SOURCE states, and returns the path in it.
const char *source_fact_parse(const char *text, struct source_fact *fact);
