// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/extract.h"

#include "libop/profile/schema.h"

void extract_init(struct extract *extract, const struct profile *from, struct part_writer *part)
{
	*extract = (struct extract){.from = from, .part = part};
	profile_init(&extract->profile);
	for (enum table_id table = 0; table < TABLES; table++)
		vec_extend(&extract->ids[table], profile_count(from, table));
}

void extract_deinit(struct extract *extract)
{
	for (enum table_id table = 0; table < TABLES; table++)
		vec_free(&extract->ids[table]);
	vec_free(&extract->entries);
	strtab_deinit(&extract->left_out);
	profile_deinit(&extract->profile);
	error_free(extract->failure);
}

static uint32_t copy_id(struct extract *extract, enum table_id table, uint32_t id);

// Other tables only refer one way, so this recursion is as deep as there are tables.
// NOLINTBEGIN(misc-no-recursion)
static void translate_row(struct extract *extract, enum table_id table, void *row)
{
	for (const struct column *column = schemas[table].columns; column->size; column++) {
		uint32_t *id = (uint32_t *)((char *)row + column->offset);
		if (column->refers_to != TABLES)
			*id = copy_id(extract, column->refers_to, *id);
	}
}

static void copy_row(struct extract *extract, enum table_id table, uint32_t id)
{
	uint64_t row[sizeof(struct entry) / sizeof(uint64_t)]; // no other is as long
	memcpy(row, intern_row(&extract->from->tables[table], id), schemas[table].row_size);
	translate_row(extract, table, row);
	extract->ids[table].at[id] = profile_add(&extract->profile, table, row);
}

static uint32_t copy_id(struct extract *extract, enum table_id table, uint32_t id)
{
	uint32_t *ids = extract->ids[table].at;
	if (!id || ids[id])
		return ids[id];
	if (table == TABLE_STRING)
		return ids[id] = strtab_add(&extract->profile.strings,
					    profile_string(extract->from, id));
	autovec id_vec chain = {0};
	for (uint32_t at = id; at && !ids[at];) {
		vec_push(&chain, at);
		const uint32_t *first_column = intern_row(&extract->from->tables[table], at);
		at = schemas[table].columns->refers_to == table ? *first_column : 0;
	}
	while (chain.count)
		copy_row(extract, table, chain.at[--chain.count]);
	if (table == TABLE_FRAME) {
		struct naming naming = {ids[id],
					copy_id(extract, TABLE_LOCATION,
						profile_frame_location(extract->from, id))};
		profile_add(&extract->profile, TABLE_NAMING, &naming);
	}
	return ids[id];
}
// NOLINTEND(misc-no-recursion)

static struct error *flush(struct extract *extract)
{
	TRY(part_write_tables(extract->part, CHUNK_TABLES, &extract->profile, &extract->written));
	return part_write_entries(extract->part, &extract->entries);
}

void extract_add_metric(struct extract *extract, uint32_t metric)
{
	copy_id(extract, TABLE_METRIC, metric);
}

void extract_add(void *context, const struct entry *entry)
{
	struct extract *extract = context;
	struct entry copy = *entry;
	translate_row(extract, TABLE_ENTRY, &copy);
	if (!extract->part || extract->failure)
		return;
	vec_push(&extract->entries, copy);
	if (extract->entries.count == (size_t)16 * ENTRIES_IN_CHUNK)
		extract->failure = flush(extract);
}

static void leave_out(struct extract *extract, uint32_t string)
{
	if (!extract->ids[TABLE_STRING].at[string])
		strtab_add(&extract->left_out, profile_string(extract->from, string));
}

static void list_left_out(struct extract *extract)
{
	const struct profile *from = extract->from;
	strtab_init(&extract->left_out);
	for (uint32_t id = 1; id < profile_count(from, TABLE_IMAGE); id++)
		leave_out(extract, profile_image(from, id)->path);
	for (uint32_t id = 1; id < profile_count(from, TABLE_TASK); id++) {
		leave_out(extract, profile_task(from, id)->process_name);
		leave_out(extract, profile_task(from, id)->host);
	}
}

// A note that is about something begins with its name.
static bool begins_with_one(const struct strtab *names, const char *text)
{
	autofree char *start = xstrdup(text);
	for (size_t end = strlen(start); end; end--) {
		if (start[end] && start[end] != ' ' && start[end] != ':')
			continue;
		start[end] = 0;
		if (strtab_find(names, start))
			return true;
	}
	return false;
}

void extract_add_fact(struct extract *extract, uint32_t id)
{
	const struct fact *fact = intern_row(&extract->from->tables[TABLE_FACT], id);
	const char *key = profile_string(extract->from, fact->key),
		   *value = profile_string(extract->from, fact->value);
	if (!extract->left_out.storage)
		list_left_out(extract);
	bool is_about_another =
		equal(key, FACT_SOURCE)
			? !strtab_find(&extract->profile.strings,
				       value + MIN(strcspn(value, " >") + 1, strlen(value)))
		: equal(key, FACT_NOTE) ? begins_with_one(&extract->left_out, value)
					: (equal(key, FACT_COMMAND) || equal(key, FACT_HOST)) &&
						  strtab_find(&extract->left_out, lbasename(value));
	if (!is_about_another)
		copy_id(extract, TABLE_FACT, id);
}

struct error *extract_finish(struct extract *extract)
{
	if (extract->failure || !extract->part)
		return take(extract->failure);
	TRY(flush(extract));
	return part_write_end(extract->part, CHUNK_END);
}
