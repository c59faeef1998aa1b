// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What one image says about its addresses: the function, its source line and its inlined calls.
 * Look-ups are guarded: once a file has defeated the parser they find nothing, and the shortfall
 * says why. No result points into a file.
 */
#pragma once

#include "libop/image/debug_file.h"
#include "libop/image/jit_map.h"
#include "libop/image/kallsyms.h"
#include "libop/image/source.h"

struct resolved {
	const char *name;     // NULL if no function is known to hold the address
	uint64_t start;	      // of the function
	source_frames frames; // innermost first; empty without DWARF
	uint64_t size;	      // of a variable
	char *field;	      // see variables_field
};

struct resolver;

// Keeps a reference to the image, and borrows the rest. Reading waits until it is needed.
struct resolver *resolver_create(struct image *image, const struct debug_search *search,
				 struct kallsyms *kallsyms);
void resolver_destroy(struct resolver *resolver);

// The CPU time of one look-up, and the memory of all, that a sound image stays well within.
struct parse_limits {
	uint64_t ns, bytes;
};

// Opening may have to download a file, or to take its checksum.
#define OPENING_LIMITS ((struct parse_limits){60 * NS_PER_S, 1 << 30})

// Finds the image's debug files, as the first look-up otherwise does. The limits go by their size.
struct parse_limits resolver_open(struct resolver *resolver);
// That of an anonymous image, which is the caller's to refresh.
struct jit_map *resolver_jit_map(struct resolver *resolver);
// Whether one of its files has been written to since it was opened.
bool resolver_changed(const struct resolver *resolver);
// The result lasts until the next call; the strings of its frames, as the resolver does.
const struct resolved *resolver_lookup(struct resolver *resolver, uint64_t address);
// The same for an address of data: its variable.
const struct resolved *resolver_lookup_data(struct resolver *resolver, uint64_t address);
// Only the variable's symbol, or NULL. It lasts as the resolver does.
const struct symbol *resolver_variable(struct resolver *resolver, uint64_t address);
// What debug information was wanted and missing, as the end of a sentence; or NULL.
const char *resolver_shortfall(const struct resolver *resolver);
