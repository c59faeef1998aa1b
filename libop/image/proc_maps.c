// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/proc_maps.h"

#include "libop/base/file.h"
#include "libop/base/map.h"

// start-end permissions offset major:minor inode path
static bool parse_line(char *line, struct proc_map *map)
{
	map->start = strtoull(line, &line, 16);
	if (*line != '-')
		return false;
	map->size = strtoull(line + 1, &line, 16) - map->start;
	if (strlen(line) < 6)
		return false;
	map->readable = line[1] == 'r';
	map->executable = line[3] == 'x';
	map->offset = strtoull(line + 5, &line, 16);
	uint32_t major = strtoul(line, &line, 16);
	if (*line != ':')
		return false;
	map->device = map_key(major, strtoul(line + 1, &line, 16));
	map->inode = strtoull(line, &line, 10);
	line += strspn(line, " ");
	map->path = xstrndup(line, strcspn(line, "\n"));
	return true;
}

static bool read_thread_maps(uint32_t pid, const char *tid, proc_maps *maps)
{
	autofree char *path = format_text("/proc/%u/task/%s/maps", pid, tid), *line = NULL;
	autofclose FILE *file = fopen(path, "re");
	struct proc_map map;
	for (size_t size = 0; file && getline(&line, &size, file) > 0;)
		if (parse_line(line, &map))
			vec_push(maps, map);
	return file;
}

bool proc_maps_read(uint32_t pid, proc_maps *maps)
{
	autofree char *leader = format_text("%u", pid);
	if (!read_thread_maps(pid, leader, maps))
		return false;
	// A leader that has exited before its threads shows no mappings.
	autostrings string_vec threads = {0};
	if (!maps->count)
		file_list(&threads, "/proc/%u/task", pid);
	for (size_t i = 0; i < threads.count && !maps->count; i++)
		read_thread_maps(pid, threads.at[i], maps);
	return true;
}

void proc_maps_free(proc_maps *maps)
{
	vec_each (map, maps)
		free(map->path);
	vec_free(maps);
}
