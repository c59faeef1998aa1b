// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/cgroups.h"

#include <fts.h>
#include <mntent.h>
#include <sys/stat.h>

void cgroups_deinit(struct cgroups *cgroups)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&cgroups->paths, slot));)
		free(slot->pointer);
	map_free(&cgroups->paths);
}

void cgroups_add(struct cgroups *cgroups, uint64_t id, const char *path)
{
	free(map_get_pointer(&cgroups->paths, id));
	map_put_pointer(&cgroups->paths, id, xstrdup(path));
}

// Ids are those of the hierarchy that has the perf_event controller: the unified one, by default.
static char *find_hierarchy(void)
{
	autofclose FILE *mounts = setmntent("/proc/self/mounts", "re");
	autofree char *unified = NULL;
	char text[4096];
	for (struct mntent mount; mounts && getmntent_r(mounts, &mount, text, sizeof(text));) {
		if (equal(mount.mnt_type, "cgroup") && hasmntopt(&mount, "perf_event"))
			return xstrdup(mount.mnt_dir);
		if (equal(mount.mnt_type, "cgroup2") && !unified)
			unified = xstrdup(mount.mnt_dir);
	}
	return take(unified);
}

void cgroups_read(struct cgroups *cgroups)
{
	autofree char *top = find_hierarchy();
	FTS *tree = top ? fts_open((char *[]){top, NULL},
				   FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL)
			: NULL;
	if (!tree)
		return;
	cgroups_deinit(cgroups);
	struct stat status;
	for (FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_D && stat(entry->fts_path, &status) == 0)
			cgroups_add(cgroups, status.st_ino,
				    entry->fts_level ? entry->fts_path + strlen(top) : "/");
	fts_close(tree);
	cgroups->count_read = cgroups->paths.count;
}

bool cgroups_are_swollen(const struct cgroups *cgroups)
{
	return cgroups->paths.count > 2 * cgroups->count_read + 4096;
}
