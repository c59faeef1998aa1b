// SPDX-License-Identifier: GPL-2.0-or-later
/* The fields of static variables, from their DWARF types. */
#pragma once

#include <elfutils/libdw.h>

#include "libop/base/map.h"
#include "libop/base/vec.h"

// Zeroed, with `dwarf` set, it is ready. Units are searched only until a variable is found.
struct variables {
	Dwarf *dwarf;
	Dwarf_CU *last_unit;
	bool searched_all;
	struct map by_address; // to a position in `dies`, counted from 1
	VEC(Dwarf_Die) dies;
};

void variables_deinit(struct variables *variables);
// What follows the variable's name to reach an offset, such as "[].price"; or NULL.
char *variables_field(struct variables *variables, uint64_t start, uint64_t offset);
