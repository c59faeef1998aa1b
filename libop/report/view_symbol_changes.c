// SPDX-License-Identifier: GPL-2.0-or-later
/* The difference between two tables of symbols, in OProfile's layout. */
#include <math.h>

#include "libop/report/difference.h"
#include "libop/report/symbol_layout.h"

// Each symbol has one row: in AFTER if it is there. Its own amounts come first, then the other's.
struct pairing {
	const struct query *queries[SIDES];
	struct group groups[SIDES];
	struct strtab names;
	VEC(struct paired {
		enum side side;
		uint32_t row;
	}) by_name;
	size_t columns;
};

static void pairing_deinit(struct pairing *pairing)
{
	group_deinit(&pairing->groups[BEFORE]);
	group_deinit(&pairing->groups[AFTER]);
	strtab_deinit(&pairing->names);
	vec_free(&pairing->by_name);
}

static bool has_one_application(const struct query *query)
{
	for (uint32_t id = 2; id < query->cells.count; id++)
		if (query_cell(query, id)->key.application != query_cell(query, 1)->key.application)
			return false;
	return true;
}

// Two builds are seldom in one directory, and a lone program may even have another name.
static char *name_of(const struct query *query, struct row_key key, bool alone)
{
	const char *application =
		alone ? "" : lbasename(label_image(query->labels, key.application));
	const char *image = key.image == key.application
				    ? ""
				    : lbasename(label_image(query->labels, key.image));
	autofree char *symbol =
		label_across_builds(profile_function(query->profile, key.function)->name
					    ? label_symbol(query->labels, key.function)
					    : "");
	autofree char *outer = label_across_builds(application),
		      *inner = label_across_builds(image);
	return concat(outer, "/", inner, "/", symbol, NULL);
}

static void add_side(struct pairing *pairing, enum side side, bool alone)
{
	cleanup(group_deinit) struct group own;
	group_cells(&own, pairing->queries[side], BY_FUNCTION);
	group_init(&pairing->groups[side], 2 * pairing->columns);
	vec_each (row, &own.rows) {
		autofree char *name = name_of(pairing->queries[side], (*row)->key, alone);
		uint32_t id = strtab_add(&pairing->names, name);
		vec_extend(&pairing->by_name, id + 1);
		struct paired *paired = &pairing->by_name.at[id];
		if (!paired->row)
			*paired = (struct paired){side,
						  group_add(&pairing->groups[side], (*row)->key)};
		struct row *sum = intern_row(&pairing->groups[paired->side].table, paired->row);
		amounts_add(sum->amounts + (paired->side == side ? 0 : pairing->columns),
			    (*row)->amounts, pairing->columns);
	}
}

struct symbol {
	enum side side;
	const struct row *row;
};

struct sides {
	struct amount part[SIDES];
	struct wholes wholes;
};

static struct sides sides_of(const struct pairing *pairing, struct symbol symbol, size_t column)
{
	struct sides sides = {
		.wholes = wholes_of(pairing->queries[BEFORE], pairing->queries[AFTER], column)};
	for (enum side side = 0; side < SIDES; side++)
		sides.part[side] =
			symbol.row->amounts[column + (side == symbol.side ? 0 : pairing->columns)];
	return sides;
}

static struct change change_of(const struct pairing *pairing, struct symbol symbol, size_t column)
{
	struct sides sides = sides_of(pairing, symbol, column);
	return change_between(sides.part, &sides.wholes);
}

static bool reaches(const struct pairing *pairing, struct symbol symbol, double percent)
{
	for (size_t i = 0; i < pairing->columns; i++) {
		struct change change = change_of(pairing, symbol, i);
		if ((change.before || change.after) &&
		    (!change.after ||
		     100 * fabs(change.after - change.before) >= percent * change.before))
			return true;
	}
	return false;
}

typedef VEC(struct symbol) symbol_vec;

// Symbols that are gone stand by their old shares, or else last.
static void list_symbols(const struct view *view, struct pairing *pairing, symbol_vec *symbols)
{
	row_vec *rows[SIDES] = {&pairing->groups[BEFORE].rows, &pairing->groups[AFTER].rows};
	for (enum side side = 0; side < SIDES; side++) {
		group_list(&pairing->groups[side]);
		rows_sort(rows[side], pairing->queries[side], &view->order);
	}
	size_t next[SIDES] = {0};
	while (next[BEFORE] < rows[BEFORE]->count || next[AFTER] < rows[AFTER]->count) {
		enum side side = next[AFTER] < rows[AFTER]->count ? AFTER : BEFORE;
		if (side == AFTER && next[BEFORE] < rows[BEFORE]->count &&
		    view->order.keys[0] == SORT_SAMPLE) {
			struct symbol gone = {BEFORE, rows[BEFORE]->at[next[BEFORE]]},
				      kept = {AFTER, rows[AFTER]->at[next[AFTER]]};
			if ((change_of(pairing, gone, 0).before >
			     change_of(pairing, kept, 0).after) != view->order.reverse)
				side = BEFORE;
		}
		struct symbol symbol = {side, rows[side]->at[next[side]++]};
		if (reaches(pairing, symbol, view->threshold))
			vec_push(symbols, symbol);
	}
}

/*
 * OProfile's columns show only how shares changed. This says when that is noise, and gives the
 * change of an amount that the shares may hide. NULL if there is nothing to add.
 */
static char *describe_change(const struct pairing *pairing, struct symbol symbol)
{
	bool is_noise = true, gives_amount = false;
	char ratio[16] = "";
	for (size_t i = 0; i < pairing->columns; i++) {
		struct sides sides = sides_of(pairing, symbol, i);
		if (!sides.part[BEFORE].weight && !sides.part[AFTER].weight)
			continue;
		struct change change = change_between(sides.part, &sides.wholes);
		is_noise &= change.is_noise;
		if (*ratio || change.is_growth_noise)
			continue;
		describe_ratio(ratio, sides.part);
		// A measured amount is worth giving unless neither it nor its share has moved.
		gives_amount = !query_shown(pairing->queries[AFTER], i)->is_sampled &&
			       ends_with(ratio, "x") &&
			       (!equal(ratio, "1.00x") ||
				fabs(change.after - change.before) > change.before / 100);
	}
	if (is_noise)
		return *ratio ? format_text(" (share within noise; amount %s)", ratio)
			      : xstrdup(" (within noise)");
	return gives_amount ? format_text(" (amount %s)", ratio) : NULL;
}

static void write_text(const struct view *view, const struct pairing *pairing,
		       const symbol_vec *symbols)
{
	cleanup(layout_deinit) struct symbol_layout layout, gone;
	layout_init(&layout, view, pairing->queries[AFTER], &pairing->groups[AFTER].rows);
	layout_init(&gone, view, pairing->queries[BEFORE], &pairing->groups[BEFORE].rows);
	gone.show_image = layout.show_image |= gone.show_image;
	gone.show_application = layout.show_application |= gone.show_application;
	gone.wide_addresses = layout.wide_addresses |= gone.wide_addresses;
	for (size_t i = 0; i < pairing->columns && !view->no_header; i++)
		view_write_sides(&(struct view){.out = stderr, .baseline = view->baseline},
				 pairing->queries[AFTER], i);
	layout_write_titles(&layout);
	autofree struct amount *running = xcalloc(pairing->columns, sizeof(*running));
	autofree struct change *changes = xcalloc(pairing->columns, sizeof(*changes));
	vec_each (symbol, symbols) {
		for (size_t i = 0; i < pairing->columns; i++)
			changes[i] = change_of(pairing, *symbol, i);
		autofree char *mark = describe_change(pairing, *symbol);
		const struct symbol_layout *own = symbol->side == AFTER ? &layout : &gone;
		layout_write_line(
			own, (struct layout_line){.key = symbol->row->key,
						  .amounts = symbol->row->amounts,
						  .whole = own->totals,
						  .running = symbol->side == AFTER ? running : NULL,
						  .changes = changes,
						  .suffix = mark});
	}
}

static void write_table(const struct view *view, const struct pairing *pairing,
			const symbol_vec *symbols)
{
	struct table table;
	view_begin_table(view, pairing->queries[AFTER], "symbols-difference", &table);
	table_open_rows(&table, "rows");
	vec_each (symbol, symbols) {
		table_open_object(&table, NULL);
		for (size_t i = 0; i < pairing->columns; i++) {
			struct sides sides = sides_of(pairing, *symbol, i);
			autofree char *prefix =
				i ? concat(query_shown(pairing->queries[AFTER], i)->name, ":", NULL)
				  : xstrdup("");
			difference_table(&table, prefix, sides.part, &sides.wholes);
		}
		layout_table_names(&table, pairing->queries[symbol->side], symbol->row->key, "");
		table_close(&table);
	}
	table_end(&table);
}

void view_symbol_changes(const struct view *view, const struct query *query)
{
	cleanup(pairing_deinit) struct pairing pairing = {.queries = {view->baseline, query},
							  .columns = query->columns.count};
	strtab_init(&pairing.names);
	bool alone = has_one_application(query) && has_one_application(view->baseline);
	add_side(&pairing, AFTER, alone);
	add_side(&pairing, BEFORE, alone);
	autovec symbol_vec symbols = {0};
	list_symbols(view, &pairing, &symbols);
	(view->format == FORMAT_TEXT ? write_text : write_table)(view, &pairing, &symbols);
}
