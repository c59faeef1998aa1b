// SPDX-License-Identifier: GPL-2.0-or-later
/* The names that a JIT compiler lists in /tmp/perf-PID.map: "START SIZE name" on each line. */
#pragma once

#include "libop/base/intern.h"
#include "libop/image/image.h"
#include "libop/image/symtab.h"

struct jit_map {
	symtab symbols; // sorted, and no two overlap
	struct strtab names;
	int fd;		       // kept, since a container's /tmp goes with its last process
	uint64_t consumed;     // bytes of the file
	bool is_in_line;       // one that is too long to be read whole
	const char *shortfall; // why names are missing, or NULL
};

void jit_map_init(struct jit_map *map);
void jit_map_deinit(struct jit_map *map);
/*
 * Adds the lines of a text. Later ones replace those that they overlap. A map has no times, so
 * samples there may be of either, and the name says so: "new [or old]".
 */
void jit_map_parse(struct jit_map *map, char *text);
// Reads what the image's process has added. Only at the `end` is an unfinished line taken.
void jit_map_refresh(struct jit_map *map, const struct image *image, bool end);
