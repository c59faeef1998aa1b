// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The modules that processes share: each file is found and opened once, however often it is mapped.
 *
 * A mapping is known by its path and build ID, and any user can make a file that has both. So when
 * the whole system is recorded, users share a module without looking only if root is its author:
 * root owns the file, and no other user chose the root directory that it was found in. For any
 * other, each user's mapping is looked up once, and leads to the module of that file's author.
 */
#pragma once

#include "libop/base/error.h"
#include "libop/base/map.h"
#include "libop/image/locate.h"
#include "libop/stream/record.h"
#include "libop/unwind/space.h"

struct modules {
	const struct debug_search *search;
	const struct search_paths *paths;
	bool live; // the processes are on this machine, now
	// For a recording: whether it was made on this host, and a real time that is after its end.
	bool same_host;
	bool has_code; // it is a trace, against whose encodings the files are checked
	uint64_t recorded_ns;
	struct map build_ids;	  // for a recording: by the hash of a path, to owned text
	struct map files;	  // by a hash of what identifies them
	struct accounts accounts; // of the collecting thread; they outlast all images
};

void modules_deinit(struct modules *modules);

void modules_add_build_id(struct modules *modules, const char *path, const char *build_id);

// The real user of a process, as far as it has been needed. Zeroed, nothing is known.
struct process_user {
	uid_t uid;
	bool is_known;
	bool is_current; // it was looked up for this very program, and not only inherited
};

// A process that maps something, and an ancestor that may have the same root if it has ended.
struct mapper {
	uint32_t pid, ancestor;
	struct process_user *user; // may be NULL
};

// The account that pays for a process; NULL if it has no limits.
struct account *modules_account(struct modules *modules, struct mapper mapper);
// What stands for code that an exhausted account cannot pay for. Borrowed.
struct module *modules_left_out(struct modules *modules, const struct account *account);

// The module of a file mapping, made at that real time (0 if it is there still). Borrowed.
struct module *modules_file(struct modules *modules, const struct mmap_record *mmap,
			    struct mapper mapper, uint64_t mapped_ns);
// A new image for all the anonymous code of a process.
struct image *modules_anonymous_image(struct modules *modules, struct mapper mapper,
				      uint32_t owner);
// Closes the files that nothing has mapped for a while.
void modules_sweep(struct modules *modules, uint64_t now_ns);

// Maps a part of the kernel of a recording. Its core has names if it is the one running now.
void modules_map_recorded_kernel(const struct modules *modules, const struct mmap_record *mmap,
				 address_space *kernel);
// Maps the running kernel and its modules. `vmlinux` may be NULL.
struct error *modules_map_kernel(const struct modules *modules, const char *vmlinux,
				 address_space *kernel);
