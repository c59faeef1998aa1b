// SPDX-License-Identifier: GPL-2.0-or-later
/* Separate debug files, looked for where gdb does and accepted only if they match. */
#pragma once

#include "libop/image/elf_file.h"
#include "libop/image/image.h"

struct debug_search {
	string_vec directories; // such as /usr/lib/debug
	bool download;		// ask the debuginfod servers in DEBUGINFOD_URLS
	bool distrust;		// images belong to other users: open nothing for them unchecked
	bool maps_files;	// see elf_file_map
	bool symbols_only;	// read no debug file and no DWARF
	// If given, samples are waiting: it is set in place of a checksum of a very large file.
	bool *passed_over;
	FILE *log; // gets every path tried, unless NULL
};

// The directories are OPLENS_DEBUG_DIRS, separated by colons, and then /usr/lib/debug.
void debug_search_init(struct debug_search *search);
void debug_search_deinit(struct debug_search *search);

// Fetches a debug file from debuginfod, and sets its path in the cache. -1 if there is none.
int debug_file_download(const char *build_id, char **path);
// The debug file of `file`, which is the image's own, or NULL. Sets *path, if given, to its path.
struct elf_file *debug_file_find(const struct debug_search *search, const struct image *image,
				 const struct elf_file *file, char **path);
// The file that dwz moved the shared DWARF of `file`, found at `path`, to; or NULL.
struct elf_file *debug_file_find_shared(const struct debug_search *search,
					const struct image *image, const struct elf_file *file,
					const char *path);
