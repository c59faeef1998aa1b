// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Writes a view's fields as JSON or CSV. JSON is one object, which may nest; CSV holds the rows
 * alone, under the names of the first row's fields.
 */
#pragma once

#include "libop/base/vec.h"

struct table {
	FILE *out;
	bool json;
	bool fresh;	// nothing is in the present object, list or row yet
	int rows_depth; // of the list of rows; 0 outside it
	int depth;
	size_t rows; // in the latest list of rows
	char closers[8];
	string_vec header; // CSV: the first row's names
	FILE *held;	   // and its values, which must wait for them
	char *held_text;
	size_t held_size;
	bool past_header;
};

void table_begin(struct table *table, FILE *out, bool json);
void table_end(struct table *table);
// Ends it from within its list of rows, and says how many of `count` rows were omitted.
void table_end_rows(struct table *table, size_t count);

// The name is NULL within a list.
void table_open_rows(struct table *table, const char *name);
void table_open_list(struct table *table, const char *name);
void table_open_object(struct table *table, const char *name);
void table_close(struct table *table);

void table_text(struct table *table, const char *name, const char *value); // NULL for null
void table_number(struct table *table, const char *name, uint64_t value);
void table_optional(struct table *table, const char *name, bool present, uint64_t value); // or null
void table_real(struct table *table, const char *name, double value);
void table_optional_real(struct table *table, const char *name, bool present, double value);
void table_flag(struct table *table, const char *name, bool value);
void table_address(struct table *table, const char *name, uint64_t value); // as text: "0x1f"
// A JSON array, or in CSV the texts joined by ';'.
void table_texts(struct table *table, const char *name, const char *const *texts, size_t count);

static inline void table_strings(struct table *table, const char *name, const string_vec *strings)
{
	table_texts(table, name, (const char *const *)strings->at, strings->count);
}
