// SPDX-License-Identifier: GPL-2.0-or-later
/* The source text in the page: that of the functions on sampled stacks, and nothing else. */
#include "libop/base/sort.h"
#include "libop/export/html.h"

struct sampled_line {
	uint64_t key; // the file, and the first line of the function if it is in that file
	uint32_t line, unused;
};

/*
 * The last line of the function whose name is on line `first`. Debug information does not give it,
 * so it goes by indentation: what is indented further, up to a closing brace that is not.
 */
static uint32_t function_end(const struct source_file *file, uint32_t first)
{
	size_t margin = strspn(file->lines.at[first - 1], " \t");
	uint32_t last = first;
	for (uint32_t line = first + 1; line <= file->lines.count; line++) {
		const char *text = file->lines.at[line - 1];
		size_t indent = strspn(text, " \t\r");
		if (!text[indent] || text[indent] == '#' || ends_with(text, ":"))
			continue;
		if (indent <= margin && !strchr("{)", text[indent]))
			return text[indent] == '}' ? line : last;
		last = line;
	}
	return last;
}

static void write_text(struct table *table, const struct source_file *file,
		       const struct sampled_line *lines, size_t count)
{
	autofree bool *wanted = xcalloc(file->lines.count + 2, sizeof(*wanted));
	for (size_t i = 0; i < count; i++) {
		uint32_t first = (uint32_t)lines[i].key;
		if (lines[i].line && lines[i].line <= file->lines.count)
			wanted[lines[i].line] = true;
		if (first && first <= file->lines.count && (!i || lines[i].key != lines[i - 1].key))
			memset(wanted + first, true, function_end(file, first) - first + 1);
	}
	for (uint32_t first = 1, end; first <= file->lines.count; first = end + 1) {
		for (end = first; wanted[end];)
			end++;
		if (end == first)
			continue;
		table_open_object(table, NULL);
		table_number(table, "first", first);
		table_texts(table, "lines", file->lines.at + first - 1, end - first);
		table_close(table);
	}
}

void html_write_sources(const struct view *view, const struct profile *profile,
			const id_vec *locations, struct table *table)
{
	autovec VEC(struct sampled_line) lines = {0};
	vec_each (id, locations) {
		const struct location *location = profile_location(profile, *id);
		const struct function *function = profile_function(profile, location->function);
		if (location->file)
			vec_push(&lines,
				 {.key = map_key(location->file, function->file == location->file
									 ? function->line
									 : 0),
				  .line = location->line});
	}
	vec_sort_by_key(&lines);
	cleanup(sources_deinit) struct sources sources;
	sources_init(&sources, profile, view->paths);
	table_open_rows(table, "files");
	for (size_t first = 0, end; first < lines.count; first = end) {
		uint32_t path = lines.at[first].key >> 32;
		end = vec_count_up_to(&lines, map_key(path, UINT32_MAX));
		const struct source_file *file =
			view->no_source ? NULL : sources_get(&sources, path);
		table_open_object(table, NULL);
		table_number(table, "id", path);
		table_text(table, "path", profile_string(profile, path));
		table_text(table, "problem", file ? file->problem : NULL);
		table_text(table, "doubt", file ? file->doubt : NULL);
		table_open_list(table, "passages");
		if (file && !file->problem)
			write_text(table, file, lines.at + first, end - first);
		table_close(table);
		table_close(table);
	}
	table_close(table);
}
