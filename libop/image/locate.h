// SPDX-License-Identifier: GPL-2.0-or-later
/* Finding the very file that a process mapped, wherever it is by now. */
#pragma once

#include "libop/image/image.h"

// What is known of a mapped file.
struct mapped_file {
	const char *path;
	const char *build_id; // hexadecimal; empty if unknown
	uint64_t inode;	      // 0 if unknown
	uint64_t generation;  // of the inode; 0 if unknown
	uint64_t start, size;
	uint64_t size_on_disk, mtime_ns; // what a session knows of a file without a build ID
	uint64_t
		mapped_ns; // the real time of the mapping; 0 if the inode is certainly in use still
	uint32_t pid;	   // 0 unless the process is on this machine now
	struct origin origin;	       // its user and root directory
	const struct account *account; // must have room for a copy of the process's memory
	bool is_checked_later; // against the code that ran, so any ELF file at its path will do
};

// Where else files are looked for. Both are for recordings made elsewhere.
struct search_paths {
	const char *root;
	string_vec directories;
	uid_t user; // who owns the recording, and so may have chosen its paths
};

// Always returns an image: without a file if none is the right one, and then with a problem.
struct image *image_locate(const struct mapped_file *mapped, const struct search_paths *paths);
// The path of a mapping without the kernel's " (deleted)".
char *image_plain_path(const char *path);
