// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/part_names.h"

#include "libop/attribute/source_facts.h"

enum { MOST_INLINED = 1024, LOCATION_BYTES = 64 };

struct part_names *part_names_create(struct part_writer *part)
{
	struct part_names *names = xcalloc(1, sizeof(*names));
	names->part = part;
	profile_init(&names->tables);
	return names;
}

void part_names_destroy(struct part_names *names)
{
	if (!names)
		return;
	profile_deinit(&names->tables);
	vec_free(&names->locations);
	map_free(&names->bytes_by_user);
	free(names);
}

void part_names_note(struct part_names *names, const struct image *image, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *text = format_text_list(format, arguments);
	va_end(arguments);
	autofree char *note = format_text("%s: %s.", image->path, text);
	profile_add_fact(&names->tables, FACT_NOTE, note);
}

struct reply_string {
	const char *text;
	uint32_t id; // in the tables, once it is there
	bool has_facts;
};

struct reply_reader {
	struct part_names *names;
	const struct answered_frames *answered;
	struct cursor cursor;
	VEC(struct reply_string) strings;
};

// It lasts until the next is read. Its text is NULL for none.
static struct reply_string *read_string(struct reply_reader *reader)
{
	uint64_t number = cursor_varint(&reader->cursor);
	if (number == reader->strings.count)
		vec_push(&reader->strings, {.text = cursor_string(&reader->cursor)});
	if (number >= reader->strings.count)
		cursor_fail(&reader->cursor);
	return &reader->strings.at[reader->cursor.failed ? 0 : number];
}

static void count_if_new(struct reply_reader *reader, const struct reply_string *string,
			 uint32_t known)
{
	if (string->id >= known)
		reader->names->bytes += strlen(string->text);
}

static uint32_t read_name(struct reply_reader *reader)
{
	struct profile *tables = &reader->names->tables;
	struct reply_string *string = read_string(reader);
	if (string->text && !string->id) {
		uint32_t known = profile_count(tables, TABLE_STRING);
		string->id = strtab_add(&tables->strings, string->text);
		count_if_new(reader, string, known);
	}
	return string->id;
}

static uint32_t read_path(struct reply_reader *reader)
{
	const struct answered_frames *answered = reader->answered;
	struct profile *tables = &reader->names->tables;
	struct reply_string *string = read_string(reader);
	if (!string->text || string->has_facts)
		return string->id;
	string->has_facts = true;
	// A file's facts say who may read it, so a path that gets none is left out.
	if (!strtab_find(&tables->strings, string->text) && !account_has_time(answered->account)) {
		part_names_note(
			reader->names, answered->image,
			"some source files are not named, because reading them took more time than one user may");
		return string->id;
	}
	uint32_t known = profile_count(tables, TABLE_STRING);
	ACCOUNT_TIME(answered->account);
	string->id = source_facts_add(tables, answered->image, string->text);
	count_if_new(reader, string, known);
	return string->id;
}

// Returns the innermost, or 0 if the frame has no name.
static uint32_t read_locations(struct reply_reader *reader, const struct unnamed_frame *of)
{
	struct profile *tables = &reader->names->tables;
	struct cursor *cursor = &reader->cursor;
	struct function function = {.image = of->image_id, .name = read_name(reader)};
	if (!function.name)
		return 0;
	function.start = cursor_varint(cursor) - of->slide;
	function.size = cursor_varint(cursor);
	uint32_t field = read_name(reader), innermost = 0;
	uint64_t count = cursor_varint(cursor);
	bool is_whole = of->kind == FRAME_VARIABLE || of->kind == FRAME_FUNCTION;
	if (count > MOST_INLINED)
		cursor_fail(cursor);
	for (uint64_t i = 0; i < MAX(count, 1) && !cursor->failed; i++) {
		struct location location = {.caller = innermost, .file = field};
		if (count) {
			uint32_t name = read_name(reader);
			if (i) {
				function.name = name ?: strtab_add(&tables->strings, "[inlined]");
				function.start = 0;
				function.inlined = true;
			}
			function.file = read_path(reader);
			function.line = cursor_varint(cursor);
			location.file = read_path(reader);
			location.line = cursor_varint(cursor);
		}
		if (is_whole && i)
			continue;
		if (is_whole)
			location = (struct location){0};
		location.function = profile_add(tables, TABLE_FUNCTION, &function);
		innermost = profile_add(tables, TABLE_LOCATION, &location);
	}
	return cursor->failed ? 0 : innermost;
}

bool part_names_add(struct part_names *names, const struct answered_frames *answered)
{
	struct reply_reader reader = {
		.names = names,
		.answered = answered,
		.cursor = cursor_over(answered->reply->at, answered->reply->count)};
	uint32_t known = profile_count(&names->tables, TABLE_LOCATION);
	vec_extend(&reader.strings, 1);
	for (size_t i = 0; i < answered->count; i++) {
		struct naming naming = {answered->frames[i].frame,
					read_locations(&reader, &answered->frames[i])};
		vec_extend(&names->locations, naming.frame + 1);
		if (!naming.location || naming.location == names->locations.at[naming.frame])
			continue;
		names->locations.at[naming.frame] = naming.location;
		intern_append(&names->tables.tables[TABLE_NAMING], &naming);
	}
	names->bytes +=
		(uint64_t)(profile_count(&names->tables, TABLE_LOCATION) - known) * LOCATION_BYTES;
	const char *shortfall = read_string(&reader)->text, *log = read_string(&reader)->text;
	if (shortfall)
		part_names_note(names, answered->image, "%s", shortfall);
	if (log && answered->log)
		fputs(log, answered->log);
	vec_free(&reader.strings);
	return !reader.cursor.failed;
}
