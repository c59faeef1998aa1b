// SPDX-License-Identifier: GPL-2.0-or-later
/* What one image says about its addresses: the function, its source line and its inlined calls. */
#pragma once

#include "libop/image/debug_file.h"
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
// Call before a batch of look-ups: a JIT map may have grown. `end` says that it is finished.
void resolver_refresh(struct resolver *resolver, bool end);
// The result lasts until the next call.
const struct resolved *resolver_lookup(struct resolver *resolver, uint64_t address);
// The same for an address of data: its variable.
const struct resolved *resolver_lookup_data(struct resolver *resolver, uint64_t address);
// Only the variable's symbol, or NULL. It lasts as the resolver does.
const struct symbol *resolver_variable(struct resolver *resolver, uint64_t address);
// What debug information was wanted and missing, as the end of a sentence; or NULL.
const char *resolver_shortfall(const struct resolver *resolver);
