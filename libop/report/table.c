// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/table.h"

#include <inttypes.h>

#include "libop/base/text.h"

// Starts a field, and returns where its value goes; NULL if CSV has no place for it.
static FILE *begin_field(struct table *table, const char *name)
{
	if (!table->json && (!table->rows_depth || table->depth != table->rows_depth + 1))
		return NULL;
	FILE *out = table->held ? table->held : table->out;
	if (!table->fresh)
		fputc_unlocked(',', out);
	table->fresh = false;
	if (table->held)
		strings_add(&table->header, "%s", name);
	if (table->json && (table->depth == 1 || table->depth == table->rows_depth))
		fputc_unlocked('\n', out);
	if (table->json && name) {
		text_write(out, name, ESCAPE_JSON);
		fputs_unlocked(": ", out);
	}
	return out;
}

static void open_level(struct table *table, const char *name, const char brackets[2])
{
	if (table->json && table->depth)
		begin_field(table, name);
	if (table->json)
		fputc_unlocked(brackets[0], table->out);
	table->closers[table->depth++] = brackets[1];
	table->fresh |= table->json || table->depth == table->rows_depth + 1;
}

void table_begin(struct table *table, FILE *out, bool json)
{
	*table = (struct table){.out = out, .json = json};
	open_level(table, NULL, "{}");
}

void table_end(struct table *table)
{
	while (table->depth)
		table_close(table);
	if (table->json)
		fputc('\n', table->out);
}

void table_end_rows(struct table *table, size_t count)
{
	table_close(table);
	table_number(table, "omitted_rows", count - table->rows);
	table_end(table);
}

void table_open_list(struct table *table, const char *name)
{
	open_level(table, name, "[]");
}

void table_open_rows(struct table *table, const char *name)
{
	table_open_list(table, name);
	table->rows_depth = table->depth;
	table->rows = 0;
}

void table_open_object(struct table *table, const char *name)
{
	table->rows += table->depth == table->rows_depth;
	open_level(table, name, "{}");
	if (!table->json && table->rows_depth && !table->past_header && !table->held)
		table->held = open_memstream(&table->held_text, &table->held_size);
}

static void end_csv_row(struct table *table)
{
	if (table->held) {
		fclose(take(table->held));
		vec_each (name, &table->header) {
			fputs(name == table->header.at ? "" : ",", table->out);
			if ((*name)[strspn(*name, "abcdefghijklmnopqrstuvwxyz0123456789_")])
				text_write(table->out, *name, ESCAPE_CSV);
			else
				fputs(*name, table->out);
		}
		fprintf(table->out, "\n%s", table->held_text);
		free(table->held_text);
		strings_free(&table->header);
		table->past_header = true;
	}
	fputc_unlocked('\n', table->out);
}

void table_close(struct table *table)
{
	if (table->depth-- == table->rows_depth)
		table->rows_depth = 0;
	table->fresh = false;
	if (table->json)
		fputc_unlocked(table->closers[table->depth], table->out);
	else if (table->rows_depth && table->depth == table->rows_depth)
		end_csv_row(table);
}

void table_text(struct table *table, const char *name, const char *value)
{
	FILE *out = begin_field(table, name);
	if (out && value)
		text_write(out, value, table->json ? ESCAPE_JSON : ESCAPE_CSV);
	else if (out && table->json)
		fputs_unlocked("null", out);
}

void table_number(struct table *table, const char *name, uint64_t value)
{
	FILE *out = begin_field(table, name);
	if (out)
		fprintf(out, "%" PRIu64, value);
}

void table_optional(struct table *table, const char *name, bool present, uint64_t value)
{
	if (present)
		table_number(table, name, value);
	else
		table_text(table, name, NULL);
}

void table_real(struct table *table, const char *name, double value)
{
	FILE *out = begin_field(table, name);
	if (out)
		fprintf(out, "%.4f", value);
}

void table_optional_real(struct table *table, const char *name, bool present, double value)
{
	if (present)
		table_real(table, name, value);
	else
		table_text(table, name, NULL);
}

void table_flag(struct table *table, const char *name, bool value)
{
	FILE *out = begin_field(table, name);
	if (out)
		fputs_unlocked(value ? "true" : "false", out);
}

void table_address(struct table *table, const char *name, uint64_t value)
{
	char text[sizeof("0x") + 16];
	snprintf(text, sizeof(text), "0x%" PRIx64, value);
	table_text(table, name, text);
}

void table_texts(struct table *table, const char *name, const char *const *texts, size_t count)
{
	if (table->json) {
		table_open_list(table, name);
		for (size_t i = 0; i < count; i++)
			table_text(table, NULL, texts[i]);
		table_close(table);
		return;
	}
	autostrings string_vec parts = {0};
	for (size_t i = 0; i < count; i++)
		vec_push(&parts, text_escape(texts[i], ESCAPE_FOLDED));
	autofree char *joined = strings_join(&parts, ";");
	table_text(table, name, joined);
}
