// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The rows of flat tables: a query's cells, summed by the program, image, symbol or address that
 * was sampled. Callers play no part, and inlined code counts for the symbol that holds it.
 */
#pragma once

#include "libop/report/query.h"

enum group_level { BY_APPLICATION, BY_IMAGE, BY_FUNCTION, BY_ADDRESS };

// What lies below the level is 0.
struct row_key {
	uint32_t application, image, function, frame;
};

struct row {
	struct row_key key;
	struct amount amounts[]; // one for each column
};

typedef VEC(struct row *) row_vec;

struct group {
	struct intern table;
	row_vec rows; // in no order; valid once all rows are added
};

struct row_key cell_symbol(const struct query *query, const struct cell *cell,
			   enum group_level level);

void group_init(struct group *group, size_t columns);
void group_deinit(struct group *group);
// The id of the row, which is new if need be.
uint32_t group_add(struct group *group, struct row_key key);
// NULL if there is none.
struct row *group_find(const struct group *group, struct row_key key);
// Fills in `rows`.
void group_list(struct group *group);
// All of the above.
void group_cells(struct group *group, const struct query *query, enum group_level level);

enum sort_key {
	SORT_SAMPLE,
	SORT_IMAGE,
	SORT_APPLICATION,
	SORT_SYMBOL,
	SORT_DEBUG,
	SORT_VMA,
	SORT_KEYS
};

// Keys that are not named break ties, in their own order. Zeroed: heaviest first.
struct sort_order {
	enum sort_key keys[SORT_KEYS];
	size_t count;
	bool reverse;
};

struct error *sort_order_parse(struct sort_order *order, const char *list);
void rows_sort(row_vec *rows, const struct query *query, const struct sort_order *order);
// Whether the row has that share of some column.
bool row_reaches(const struct row *row, const struct query *query, double percent);
