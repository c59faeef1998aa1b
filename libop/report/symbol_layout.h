// SPDX-License-Identifier: GPL-2.0-or-later
/* The columns of OProfile's symbol tables, which the call graph shares. */
#pragma once

#include "libop/report/difference.h"
#include "libop/report/view.h"

struct symbol_layout {
	const struct view *view;
	const struct query *query;
	bool show_image, show_application, wide_addresses;
	struct amount *totals; // of the columns
};

// Chooses the columns that these rows need.
void layout_init(struct symbol_layout *layout, const struct view *view, const struct query *query,
		 const row_vec *rows);
void layout_deinit(struct symbol_layout *layout);
void layout_write_titles(const struct symbol_layout *layout);

struct layout_line {
	struct row_key key; // with a frame, it is a line of details
	const struct amount *amounts, *whole;
	struct amount *running;	      // is added to, for --accumulated; may be NULL
	const struct change *changes; // by column, in a difference
	const char *indent, *suffix;
};

void layout_write_line(const struct symbol_layout *layout, struct layout_line line);
// The same names as fields of a table, with a prefix to each.
void layout_table_names(struct table *table, const struct query *query, struct row_key key,
			const char *prefix);
