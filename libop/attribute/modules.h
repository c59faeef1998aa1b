// SPDX-License-Identifier: GPL-2.0-or-later
/* The modules that processes share: each file is found and opened once, however often it is mapped.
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
	bool live;	  // the processes are on this machine, now
	struct map files; // by a hash of what identifies them
};

void modules_deinit(struct modules *modules);

// A process that maps something, and an ancestor that may have the same root if it has ended.
struct mapper {
	uint32_t pid, ancestor;
};

// The module of a file mapping, made at that real time (0 if it is there still). Borrowed.
struct module *modules_file(struct modules *modules, const struct record *mmap,
			    struct mapper mapper, uint64_t mapped_ns);
// A new image for all the anonymous code of a process.
struct image *modules_anonymous_image(const struct modules *modules, struct mapper mapper,
				      uint32_t owner);
// Closes the files that nothing has mapped for a while.
void modules_sweep(struct modules *modules, uint64_t now_ns);

// Maps the running kernel and its modules. `vmlinux` may be NULL.
struct error *modules_map_kernel(const struct modules *modules, const char *vmlinux,
				 address_space *kernel);
