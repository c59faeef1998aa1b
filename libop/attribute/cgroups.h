// SPDX-License-Identifier: GPL-2.0-or-later
/* The paths of control groups, by the ids that samples carry. */
#pragma once

#include "libop/base/map.h"

struct cgroups {
	struct map paths;  // to owned text
	size_t count_read; // by the latest cgroups_read
};

void cgroups_deinit(struct cgroups *cgroups);
void cgroups_add(struct cgroups *cgroups, uint64_t id, const char *path);
// Replaces them all with those that exist on this machine.
void cgroups_read(struct cgroups *cgroups);
// Whether so many have been added since then that most may be gone: no record tells of that.
bool cgroups_are_swollen(const struct cgroups *cgroups);

static inline const char *cgroups_path(const struct cgroups *cgroups, uint64_t id)
{
	return map_get_pointer(&cgroups->paths, id);
}
