// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The names that a JIT compiler lists in /tmp/perf-PID.map: "START SIZE name" on each line. A small
 * map is kept whole. Of a large one we keep only an index of its blocks, and read again those that
 * may cover the addresses in question.
 */
#pragma once

#include "libop/base/intern.h"
#include "libop/image/image.h"
#include "libop/image/symtab.h"

// A run of lines in the file.
struct jit_block {
	uint64_t offset, size;
	uint64_t low, high; // the addresses that they cover lie between these
};

// Sorted addresses.
typedef VEC(uint64_t) address_vec;

struct jit_map {
	symtab symbols; // sorted, and no two overlap
	struct strtab names;
	size_t name_bytes;    // added since those that are out of use were dropped
	uint64_t whole_limit; // the size up to which it is kept whole; may be lowered at any time
	bool is_indexed;
	VEC(struct jit_block) blocks;
	uint64_t consumed;     // bytes of the file
	bool is_in_line;       // one that is too long to be read whole
	const char *shortfall; // why names are missing, or NULL
};

// The map of an anonymous image's process, or -1 if it has none yet.
int jit_map_open(const struct image *image);

void jit_map_init(struct jit_map *map);
void jit_map_deinit(struct jit_map *map);
/*
 * Adds the lines of a text. Later ones replace those that they overlap. A map has no times, so
 * samples there may be of either, and the name says so: "new [or old]".
 */
void jit_map_parse(struct jit_map *map, char *text);
/*
 * Reads what has been added to the file. Only at the `end` is an unfinished line taken. Afterwards
 * `symbols` has at least those that cover the wanted addresses.
 */
void jit_map_refresh(struct jit_map *map, int fd, bool end, const address_vec *wanted);
