// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The rule that says when two frames are the same function.
 *
 * A row of the profile's function table is one *copy* of a function: a symbol, or what DWARF says
 * of an inlined call. Compilers make many copies of one function, and programs give many functions
 * one name. Two copies are the same function if they are in images of one path, and agree in:
 *
 *  - the name, with its template arguments and parameters, but without the suffix of a clone or a
 *    part (`.constprop.0`, `.part.1`, `.cold`) and without Rust's hash;
 *  - the place of the declaration, unless the name is known to be unique, as are those of C++ with
 *    external linkage, of PLT stubs and of JIT code;
 *  - the address, if two symbols have that name and nothing else can tell them apart: static
 *    functions without debug information, and instances of a generic function of Rust.
 *
 * Functions that have one plain name are *namesakes*. Their labels show just those of the above
 * in which they differ, so a label stands for one function.
 */
#pragma once

#include "libop/base/map.h"
#include "libop/profile/profile.h"

// What may tell a function from its namesakes, in the order in which it is tried.
enum qualifier {
	QUALIFY_PARAMETERS = 1 << 0,
	QUALIFY_FILE = 1 << 1,
	QUALIFY_LINE = 1 << 2,
	QUALIFY_DIRECTORY = 1 << 3,
	QUALIFY_ADDRESS = 1 << 4,
	QUALIFY_IMAGE = 1 << 5,	  // a namesake may be in the same process
	QUALIFY_PROGRAM = 1 << 6, // only other programs have namesakes
};

// What the rule makes of one copy. The strings are ids in `texts`; what it ignores is 0.
struct identity {
	uint64_t address;
	uint32_t stem;		  // the mangled name, without the suffixes of clones and parts
	uint32_t name, signature; // demangled: without and with parameters
	uint32_t file, line;
	uint32_t qualifiers;
	uint32_t function; // the copy that stands for all: a symbol, if there is one
	bool is_part; // the compiler split it off, so a call of it from the rest is no recursion
};

struct identities {
	struct strtab texts;
	VEC(struct identity) copies; // by row of the function table
};

/*
 * With a `peer`, the profile that this one is compared with, a function gets the same qualifiers
 * on both sides. Namesakes that differ only in what a new build may change then count as one.
 */
void identities_init(struct identities *identities, const struct profile *profile,
		     const struct profile *peer);
void identities_deinit(struct identities *identities);
