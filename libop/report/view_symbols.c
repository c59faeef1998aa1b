// SPDX-License-Identifier: GPL-2.0-or-later
/* The table of symbols, and of the addresses within each. */
#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/report/symbol_layout.h"

typedef VEC(struct detail {
	uint64_t symbol;
	const struct row *row;
}) details;

static uint64_t symbol_key(struct row_key key)
{
	return map_key(key.application, key.function);
}

static void write_details(const struct symbol_layout *layout, const details *addresses,
			  const struct row *symbol)
{
	autofree struct amount *running = xcalloc(layout->query->columns.count, sizeof(*running));
	const struct amount *whole =
		layout->view->global_percent ? layout->totals : symbol->amounts;
	size_t end = vec_count_up_to(addresses, symbol_key(symbol->key));
	for (size_t i = vec_count_up_to(addresses, symbol_key(symbol->key) - 1); i < end; i++) {
		const struct row *row = addresses->at[i].row;
		layout_write_line(layout, (struct layout_line){.key = row->key,
							       .amounts = row->amounts,
							       .whole = whole,
							       .running = running,
							       .indent = "  "});
	}
}

static void write_text(const struct view *view, const struct query *query, const row_vec *rows)
{
	cleanup(group_deinit) struct group group = {0};
	autovec details addresses = {0};
	if (view->details) {
		group_cells(&group, query, BY_ADDRESS);
		vec_each (row, &group.rows)
			vec_push(&addresses,
				 {profile_frame(query->profile, (*row)->key.frame)->address, *row});
		vec_sort_by_key(&addresses);
		vec_each (detail, &addresses)
			detail->symbol = symbol_key(detail->row->key);
		vec_sort_by_key(&addresses);
	}
	cleanup(layout_deinit) struct symbol_layout layout;
	layout_init(&layout, view, query, rows);
	layout_write_titles(&layout);
	autofree struct amount *running = xcalloc(query->columns.count, sizeof(*running));
	vec_each (row, rows) {
		layout_write_line(&layout, (struct layout_line){.key = (*row)->key,
								.amounts = (*row)->amounts,
								.whole = layout.totals,
								.running = running});
		write_details(&layout, &addresses, *row);
	}
}

void view_symbols(const struct view *view, const struct query *query)
{
	cleanup(group_deinit) struct group group;
	group_cells(&group, query,
		    view->details && view->format != FORMAT_TEXT ? BY_ADDRESS : BY_FUNCTION);
	autovec row_vec rows = {0};
	vec_each (row, &group.rows)
		if (row_reaches(*row, query, view->threshold))
			vec_push(&rows, *row);
	rows_sort(&rows, query, &view->order);
	if (view->format == FORMAT_TEXT)
		return write_text(view, query, &rows);
	struct table table;
	view_begin_table(view, query, view->details ? "details" : "symbols", &table);
	table_open_rows(&table, "rows");
	vec_each (row, &rows) {
		table_open_object(&table, NULL);
		view_table_amounts(&table, query, (*row)->amounts);
		layout_table_names(&table, query, (*row)->key, "");
		table_close(&table);
	}
	table_end(&table);
}
