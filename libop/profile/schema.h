// SPDX-License-Identifier: GPL-2.0-or-later
/* The columns of each table: the one description from which rows are written, read and checked. */
#pragma once

#include "libop/profile/profile.h"

enum coding {
	CODING_PLAIN,
	CODING_DELTA, // the difference from the row before
};

struct column {
	uint8_t offset, size; // size 0 ends the list
	uint8_t coding;
	uint8_t refers_to; // a table, or TABLES for a number
};

struct schema {
	size_t row_size;
	struct column columns[17]; // stored by position: add new ones at the end
};

extern const struct schema schemas[TABLES];
