// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/codec.h"

#include "libop/profile/schema.h"

enum {
	ROWS_IN_SECTION = 1 << 16,
	CHAIN_LIMIT = 1024, // inlined calls at one address, or metrics of one entry
};

/*
 * A column is stored as planes: the lowest byte of every value, then the next, for as many as any
 * value needs. That takes no branch for each value, and gives zstd runs of like bytes.
 */

static inline uint64_t column_get(const char *row, const struct column *column)
{
	return column->size == 8 ? load_uint(row + column->offset, 8)
				 : load_uint(row + column->offset, 4);
}

static inline void column_set(char *row, const struct column *column, uint64_t value)
{
	if (column->size == 8)
		memcpy(row + column->offset, &value, 8);
	else
		memcpy(row + column->offset, &value, 4);
}

static void encode_column(const char *rows, size_t count, size_t row_size, struct column column,
			  uint64_t *restrict values, byte_vec *out)
{
	uint64_t previous = 0, any = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t value = column_get(rows + i * row_size, &column),
			 change = value - previous;
		previous = value;
		any |= values[i] =
			column.coding == CODING_DELTA ? change << 1 ^ -(change >> 63) : value;
	}
	size_t planes = any ? 8 - __builtin_clzll(any) / 8 : 0;
	vec_reserve(out, out->count + 1 + planes * count);
	out->at[out->count++] = planes;
	for (size_t plane = 0; plane < planes; plane++, out->count += count) {
		uint8_t *restrict bytes = out->at + out->count;
		for (size_t i = 0; i < count; i++)
			bytes[i] = values[i] >> 8 * plane;
	}
}

static void encode_rows(enum table_id table, const char *rows, size_t count, byte_vec *out)
{
	const struct schema *schema = &schemas[table];
	size_t columns = 0;
	while (schema->columns[columns].size)
		columns++;
	autofree uint64_t *values = xmalloc(MIN(count, ROWS_IN_SECTION) * sizeof(*values));
	for (size_t first = 0; first < count; first += ROWS_IN_SECTION) {
		size_t section = MIN(count - first, ROWS_IN_SECTION);
		bytes_put_varint(out, table);
		bytes_put_varint(out, section);
		bytes_put_varint(out, columns);
		for (size_t i = 0; i < columns; i++)
			encode_column(rows + first * schema->row_size, section, schema->row_size,
				      schema->columns[i], values, out);
	}
}

static void encode_strings(const struct profile *profile, uint32_t first, uint32_t end,
			   byte_vec *out)
{
	bytes_put_varint(out, TABLE_STRING);
	bytes_put_varint(out, end - first);
	for (uint32_t id = first; id < end; id++)
		bytes_put(out, profile_string(profile, id),
			  strlen(profile_string(profile, id)) + 1);
}

bool codec_encode_tables(const struct profile *profile, struct written *written, byte_vec *out)
{
	size_t before = out->count;
	for (enum table_id table = 0; table < TABLES; table++) {
		uint32_t first = written->rows[table] + 1, end = profile_count(profile, table);
		if (first >= end)
			continue;
		if (table == TABLE_STRING)
			encode_strings(profile, first, end, out);
		else
			encode_rows(table, intern_row(&profile->tables[table], first), end - first,
				    out);
		written->rows[table] = end - 1;
	}
	return out->count > before;
}

void codec_encode_entries(const struct entry *entries, size_t count, byte_vec *out)
{
	encode_rows(TABLE_ENTRY, (const char *)entries, count, out);
}

void translation_free(struct translation *translation)
{
	for (enum table_id table = 0; table < TABLES; table++)
		vec_free(&translation->ids[table]);
}

static inline bool translate(const id_vec *ids, uint64_t *id)
{
	if (*id > ids->count)
		return false;
	if (*id)
		*id = ids->at[*id - 1];
	return true;
}

static void join_planes(const uint8_t *restrict bytes, size_t planes, size_t count,
			uint64_t *restrict values)
{
	for (size_t i = 0; i < count; i++)
		values[i] = bytes[i];
	for (size_t plane = 1; plane < planes; plane++)
		for (size_t i = 0; i < count; i++)
			values[i] |= (uint64_t)bytes[plane * count + i] << 8 * plane;
}

// Ids in other tables are translated here; those in the same table, as its rows are added.
static bool store_column(const uint64_t *values, enum table_id table, struct column column,
			 const struct translation *translation, char *restrict rows, size_t count)
{
	bool refers = column.refers_to != TABLES && column.refers_to != table;
	const id_vec ids = refers ? translation->ids[column.refers_to] : (id_vec){0};
	size_t row_size = schemas[table].row_size;
	uint64_t previous = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t value = values[i];
		if (column.coding == CODING_DELTA)
			value = previous += value >> 1 ^ -(value & 1);
		if (refers && !translate(&ids, &value))
			return false;
		column_set(rows + i * row_size, &column, value);
	}
	return true;
}

static bool decode_columns(struct cursor *bytes, enum table_id table,
			   const struct translation *translation, char *rows, size_t count)
{
	const struct column *column = schemas[table].columns;
	autofree uint64_t *values = xmalloc(count * sizeof(*values));
	bool any = false;
	for (uint64_t left = cursor_varint(bytes); left; left--, column++) {
		size_t planes = cursor_uint(bytes, 1);
		const uint8_t *stored = cursor_take(bytes, planes * count, 1);
		if (!column->size || planes > 8 || bytes->failed)
			return false;
		if (!planes)
			continue;
		any = true;
		join_planes(stored, planes, count, values);
		if (!store_column(values, table, *column, translation, rows, count))
			return false;
	}
	return any; // no row is all zeros, so each takes at least a byte
}

// Hosts may have one file at different paths.
static void take_first_path(struct map *builds, struct image_row *image)
{
	if (!builds || image->kind != IMAGE_FILE || !image->build_id || !image->path)
		return;
	if (!map_get(builds, image->build_id))
		map_put(builds, image->build_id, image->path);
	image->path = map_get(builds, image->build_id);
}

// Queries walk these chains once for each use.
static bool is_chain_too_long(const struct intern *rows, const struct column *link, uint32_t id)
{
	size_t length = 0;
	for (; id && length < CHAIN_LIMIT; length++)
		id = column_get(intern_row(rows, id), link);
	return length == CHAIN_LIMIT;
}

static bool add_row(struct profile *profile, enum table_id table, struct translation *translation,
		    char *row)
{
	const struct column *first = schemas[table].columns;
	uint64_t id = column_get(row, first);
	// Only a table's first column refers to the same table.
	if (first->refers_to == table) {
		if (!translate(&translation->ids[table], &id) ||
		    (table != TABLE_NODE && is_chain_too_long(&profile->tables[table], first, id)))
			return false;
		column_set(row, first, id);
	}
	if (table == TABLE_SHAPE && ((struct shape *)row)->slot > ENTRY_VALUES)
		return false;
	if (table == TABLE_IMAGE)
		take_first_path(translation->builds, (struct image_row *)row);
	// Queries merge contexts by function in any case, so equal nodes need not be found here.
	struct intern *rows = &profile->tables[table];
	vec_push(&translation->ids[table],
		 table == TABLE_NODE ? intern_append(rows, row) : intern_add(rows, row));
	return true;
}

static bool decode_section(struct cursor *bytes, struct translation *translation,
			   struct profile *profile, entry_vec *entries)
{
	uint64_t table = cursor_varint(bytes), count = cursor_varint(bytes);
	if (table >= TABLES || (table == TABLE_ENTRY) != (entries != NULL) ||
	    count > cursor_left(bytes))
		return false;
	if (table == TABLE_STRING) {
		while (count-- && !bytes->failed)
			vec_push(&translation->ids[table],
				 strtab_add(&profile->strings, cursor_string(bytes)));
		return true;
	}
	if (count > ROWS_IN_SECTION)
		return false;
	if (entries) {
		vec_extend(entries, count);
		// A chunk has one section of them.
		return decode_columns(bytes, table, translation, (char *)entries->at, count) &&
		       !cursor_left(bytes);
	}
	autofree char *rows = xcalloc(count, schemas[table].row_size);
	bool valid = decode_columns(bytes, table, translation, rows, count);
	for (size_t i = 0; valid && i < count; i++)
		valid = add_row(profile, table, translation, rows + i * schemas[table].row_size);
	return valid;
}

bool codec_decode(struct cursor bytes, struct translation *translation, struct profile *profile,
		  entry_vec *entries)
{
	if (entries)
		entries->count = 0;
	while (cursor_left(&bytes))
		if (!decode_section(&bytes, translation, profile, entries))
			return false;
	return !bytes.failed;
}
