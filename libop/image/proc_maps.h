// SPDX-License-Identifier: GPL-2.0-or-later
/* The mappings of a running process. */
#pragma once

#include "libop/base/vec.h"

struct proc_map {
	uint64_t start, size, offset, inode, device;
	bool readable, executable;
	char *path; // empty for anonymous memory
};

typedef VEC(struct proc_map) proc_maps;

// False if the process is gone or may not be inspected.
bool proc_maps_read(uint32_t pid, proc_maps *maps);
void proc_maps_free(proc_maps *maps);
