// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The names of functions in DWARF. GCC gives a C++ function a mangled name only if it has external
 * linkage. Members of anonymous namespaces, lambdas and the templates made for them have only the
 * last word of theirs, such as "run" or "operator()"; the rest is in the DIEs that enclose them.
 * A DIE has no link to its parent, so those are found from the top of its unit.
 */
#pragma once

#include <elfutils/libdw.h>

#include "libop/base/map.h"

// A zeroed one is empty.
struct die_names {
	struct map children;  // by the address of a DIE: a list of its children
	struct map qualified; // the same, for a declaration: its qualified name
};

void die_names_deinit(struct die_names *names);
// Mangled if DWARF has that, and otherwise qualified; or NULL. It lasts as both arguments do.
const char *die_names_function(struct die_names *names, Dwarf_Die *function);
// The DIE that says where it was declared: for a lambda, that of its closure's type.
Dwarf_Die die_names_declaration(struct die_names *names, Dwarf_Die *function);
