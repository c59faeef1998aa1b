// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/symbol_layout.h"

#include <inttypes.h>
#include <math.h>

#include "libop/base/text.h"

enum {
	VMA_WIDTH = 9,
	AMOUNT_WIDTH = 9,
	RUNNING_WIDTH = 14,
	RUNNING_PERCENT_WIDTH = 11,
	CHANGE_WIDTH = 10,
	LINE_WIDTH = 28,
	IMAGE_WIDTH = 25
};

void layout_init(struct symbol_layout *layout, const struct view *view, const struct query *query,
		 const row_vec *rows)
{
	*layout = (struct symbol_layout){
		.view = view,
		.query = query,
		.totals = xcalloc(query->columns.count, sizeof(struct amount))};
	for (size_t i = 0; i < query->columns.count; i++)
		layout->totals[i] = query->columns.at[i].total;
	vec_each (row, rows) {
		struct row_key key = (*row)->key;
		layout->show_image |= key.image != key.application;
		layout->show_application |= key.application != rows->at[0]->key.application;
		layout->wide_addresses |=
			profile_function(query->profile, key.function)->start > UINT32_MAX;
	}
}

void layout_deinit(struct symbol_layout *layout)
{
	free(layout->totals);
}

// A field's padding is written only once another follows it.
struct line_cursor {
	FILE *out;
	int padding;
};

static void put(struct line_cursor *cursor, const char *text, int width)
{
	fprintf(cursor->out, "%*s", cursor->padding, "");
	text_write(cursor->out, text, ESCAPE_TERMINAL);
	cursor->padding = MAX(width - (int)strlen(text), 1);
}

static void put_number(struct line_cursor *cursor, uint64_t number, int width)
{
	char text[24];
	snprintf(text, sizeof(text), "%" PRIu64, number);
	put(cursor, text, width);
}

static void put_percent(struct line_cursor *cursor, uint64_t part, uint64_t whole, int width)
{
	char text[16];
	view_percent(text, percent_of(part, whole));
	put(cursor, text, width);
}

void layout_write_titles(const struct symbol_layout *layout)
{
	const struct view *view = layout->view;
	struct line_cursor cursor = {view->out, 0};
	view_write_header(view, layout->query);
	if (view->no_header)
		return;
	if (view->show_address)
		put(&cursor, "vma", VMA_WIDTH);
	for (size_t i = 0; i < layout->query->columns.count; i++) {
		put(&cursor, "samples", AMOUNT_WIDTH);
		if (view->accumulated)
			put(&cursor, "cum. samples", RUNNING_WIDTH);
		put(&cursor, "%", AMOUNT_WIDTH);
		if (view->accumulated)
			put(&cursor, "cum. %", RUNNING_PERCENT_WIDTH);
		if (view->baseline)
			put(&cursor, "diff %", CHANGE_WIDTH);
	}
	if (view->debug_info)
		put(&cursor, "linenr info", LINE_WIDTH);
	if (layout->show_image)
		put(&cursor, "image name", IMAGE_WIDTH);
	if (layout->show_application)
		put(&cursor, "app name", IMAGE_WIDTH);
	put(&cursor, "symbol name", 0);
	fputc('\n', view->out);
}

// Where a function is declared, or which line an address is on.
static struct location place_of(const struct profile *profile, struct row_key key)
{
	const struct function *function = profile_function(profile, key.function);
	return key.frame ? *profile_location(profile, profile_frame_location(profile, key.frame))
			 : (struct location){.file = function->file, .line = function->line};
}

static uint64_t address_of(const struct profile *profile, struct row_key key)
{
	return key.frame ? profile_frame(profile, key.frame)->address
			 : profile_function(profile, key.function)->start;
}

// As a percentage of the old share.
static void put_change(struct line_cursor *cursor, struct change change, bool is_gone)
{
	char text[32];
	double percent = change.before ? 100 * (change.after - change.before) / change.before : 0;
	if (is_gone || (change.after && !change.before))
		strcpy(text, is_gone ? "---" : "+++");
	else if (percent == 0)
		view_percent(text, 0);
	else
		snprintf(text, sizeof(text), fabs(percent) <= 0.001 ? "%+7.1e" : "%+7.4f", percent);
	put(cursor, text, CHANGE_WIDTH);
}

static void put_amounts(const struct symbol_layout *layout, struct line_cursor *cursor,
			struct layout_line line)
{
	for (size_t i = 0; i < layout->query->columns.count; i++) {
		struct amount running = line.amounts[i];
		if (line.running) {
			amounts_add(&line.running[i], &running, 1);
			running = line.running[i];
		}
		put_number(cursor, line.amounts[i].samples, AMOUNT_WIDTH);
		if (layout->view->accumulated)
			put_number(cursor, running.samples, RUNNING_WIDTH);
		bool is_gone = layout->query == layout->view->baseline;
		if (is_gone)
			put(cursor, "---", AMOUNT_WIDTH);
		else
			put_percent(cursor, line.amounts[i].weight, line.whole[i].weight,
				    AMOUNT_WIDTH);
		if (layout->view->accumulated && is_gone)
			put(cursor, "---", RUNNING_PERCENT_WIDTH);
		else if (layout->view->accumulated)
			put_percent(cursor, running.weight, line.whole[i].weight,
				    RUNNING_PERCENT_WIDTH);
		if (line.changes)
			put_change(cursor, line.changes[i], is_gone);
	}
}

void layout_write_line(const struct symbol_layout *layout, struct layout_line line)
{
	const struct view *view = layout->view;
	struct labels *labels = layout->query->labels;
	struct line_cursor cursor = {view->out, 0};
	fputs(line.indent ? line.indent : "", view->out);
	if (view->show_address) {
		char address[24];
		snprintf(address, sizeof(address), "%0*" PRIx64, layout->wide_addresses ? 16 : 8,
			 address_of(labels->profile, line.key));
		put(&cursor, address, VMA_WIDTH);
	}
	put_amounts(layout, &cursor, line);
	if (view->debug_info) {
		struct location place = place_of(labels->profile, line.key);
		autofree char *text = label_line(labels, place.file, place.line);
		put(&cursor, text ? text : "(no location information)", LINE_WIDTH);
	}
	if (!line.key.frame) {
		if (layout->show_image)
			put(&cursor, label_image(labels, line.key.image), IMAGE_WIDTH);
		if (layout->show_application)
			put(&cursor, label_image(labels, line.key.application), IMAGE_WIDTH);
		put(&cursor, label_symbol(labels, line.key.function), 0);
	}
	fprintf(view->out, "%s\n", line.suffix ? line.suffix : "");
}

void layout_table_names(struct table *table, const struct query *query, struct row_key key,
			const char *prefix)
{
	autofree char *symbol = concat(prefix, "symbol", NULL),
		      *image = concat(prefix, "image", NULL);
	table_text(table, symbol, label_symbol(query->labels, key.function));
	table_text(table, image, label_image(query->labels, key.image));
	if (*prefix)
		return;
	struct location place = place_of(query->profile, key);
	table_text(table, "application", label_image(query->labels, key.application));
	table_address(table, "address", address_of(query->profile, key));
	table_text(table, "file", place.file ? profile_string(query->profile, place.file) : NULL);
	table_number(table, "line", place.line);
}
