// SPDX-License-Identifier: GPL-2.0-or-later
/* The binaries and source files that a session names, if they are still what was recorded. */
#pragma once
#include "libop/base/map.h"
#include "libop/image/fingerprint.h"
#include "libop/image/locate.h"
#include "libop/profile/profile.h"

// In root's archive of another user's session: that user, who may have chosen its paths.
#define FACT_OWNER "owner"

struct original_paths {
	struct search_paths binaries;  // sources are looked for under its root too
	string_vec search_directories; // for sources whose path is relative, or was made so
	string_vec base_directories;   // are cut from the front of sources' paths
	bool root_is_own_archive; // root made it, so it holds only what root was allowed to copy
};

// Why images of a kind have neither a binary nor sources; NULL if they may.
const char *original_absence(enum image_kind kind);
// Always returns an image: without a file if none is the one that ran, and then with a problem.
struct image *original_binary(const struct profile *profile, uint32_t image,
			      const struct original_paths *paths);

struct source_file {
	char *path;		    // where it was found
	char *problem;		    // why there is no text: "it has changed since the recording"
	char *doubt;		    // why its lines may not be those that were compiled, or NULL
	bool is_checked;	    // against the version that the recording saw
	uid_t user;		    // with whose rights it is opened
	const char *lent_directory; // where `path` begins, if it is opened as by file_open_under
	struct source_text text;
	VEC(const char *) lines; // without their ends; the first is line 1
};

struct sources {
	const struct profile *profile;
	const struct original_paths *paths;
	struct strtab recorded;		      // paths
	VEC(struct recorded_source) versions; // by id there
	struct map files;		      // by the profile's string
};

void sources_init(struct sources *sources, const struct profile *profile,
		  const struct original_paths *paths);
void sources_deinit(struct sources *sources);
// The file whose path is that string of the profile. It lasts as `sources` does.
const struct source_file *sources_get(struct sources *sources, uint32_t path);
// Opens a file that was found, for its very bytes. -1 if it has been replaced meanwhile.
int source_file_open(const struct source_file *file);
