// SPDX-License-Identifier: GPL-2.0-or-later
/* Source lines and inlined calls, from DWARF. Each unit is read when an address first needs it. */
#pragma once

#include <elfutils/libdw.h>

#include "libop/base/file.h"

struct source_position {
	const char *directory, *file; // file is NULL if unknown; a relative one is in directory
	uint32_t line;
};

// Its file's path, or NULL.
char *source_path(const struct source_position *position);

// One function that an address is in: an inlined one, or the one that holds them all.
struct source_frame {
	const char *function; // mangled where DWARF has that; may be NULL
	struct source_position declared, at;
};

typedef VEC(struct source_frame) source_frames;

struct source;

// Borrows both. With an origin, libdw opens the .dwo files that the units name, on its behalf.
struct source *source_create(Dwarf *dwarf, const struct origin *split_origin);
void source_destroy(struct source *source);
// Replaces the frames with those at an address, innermost first. Strings last as the DWARF does.
void source_lookup(struct source *source, uint64_t address, source_frames *frames);
// What some look-up had to leave out, as a phrase for reports; or NULL.
const char *source_shortfall(const struct source *source);
