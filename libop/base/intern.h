// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Interning: equal rows, or equal strings, get one dense 32-bit id. Id 0 is always there: the
 * row of zeros, or the empty string.
 */
#pragma once

#include "libop/base/vec.h"

struct intern_index {
	uint64_t *slots; // hash << 32 | id
	size_t count, capacity;
};

// Rows of one size, identified by their first key_size bytes: a multiple of 4, without padding.
struct intern {
	char *rows;
	size_t count, capacity, row_size, key_size;
	struct intern_index index;
};

void intern_init(struct intern *table, size_t row_size, size_t key_size);
void intern_deinit(struct intern *table);
// The id of the row with this key; a new row is zero after its key. Rows may move.
uint32_t intern_add(struct intern *table, const void *key);
/*
 * The same for a key that belongs to something, such as a parent, that mostly has only one. The
 * first goes in *first, which is 0 until then, and not in the index: always look it up this way.
 * `first` may point into the table.
 */
uint32_t intern_add_under(struct intern *table, uint32_t *first, const void *key);
// 0 if there is no such row.
uint32_t intern_find(const struct intern *table, const void *key);
// Adds a whole row that look-ups will not find.
uint32_t intern_append(struct intern *table, const void *row);

static inline void *intern_row(const struct intern *table, uint32_t id)
{
	return table->rows + (size_t)id * table->row_size;
}

struct strtab {
	VEC(char *) strings; // they never move
	struct obstack *storage;
	struct intern_index index;
};

void strtab_init(struct strtab *table);
void strtab_deinit(struct strtab *table);
// The text must hold no NUL within its length.
uint32_t strtab_add_bytes(struct strtab *table, const char *text, size_t length);
// NULL counts as the empty string.
uint32_t strtab_add(struct strtab *table, const char *text);

// 0 if the text is not there.
uint32_t strtab_find(const struct strtab *table, const char *text);

static inline const char *strtab_get(const struct strtab *table, uint32_t id)
{
	return table->strings.at[id];
}

uint64_t hash_bytes(const void *data, size_t size);
