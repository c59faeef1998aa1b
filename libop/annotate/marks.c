// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/annotate/marks.h"

#include "libop/annotate/annotate.h"

static char *tidy_path(const char *path)
{
	autofree char *copy = xstrdup(path);
	autostrings string_vec kept = {0};
	for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
		bool up = equal(part, "..");
		if (up && kept.count && !equal(kept.at[kept.count - 1], ".."))
			free(kept.at[--kept.count]);
		else if (*part && !equal(part, ".") && !(up && *path == '/'))
			strings_add(&kept, "%s", part);
	}
	char *joined = strings_join(&kept, "/");
	return reconcat(joined, *path == '/' ? "/" : *joined ? "" : ".", joined, NULL);
}

// Its position among the files, plus 1.
static uint32_t file_of(struct marks *marks, uint32_t string)
{
	uint32_t id = map_get(&marks->file_of_string, string);
	if (id)
		return id;
	autofree char *path = tidy_path(profile_string(marks->query->profile, string));
	id = strtab_add(&marks->paths, path);
	if (id > marks->files.count)
		vec_push(&marks->files, {.path = strtab_get(&marks->paths, id)});
	vec_push(&marks->files.at[id - 1].spellings, string);
	map_put(&marks->file_of_string, string, id);
	return id;
}

static void add_mark(struct marks *marks, const struct row *row, enum mark_kind kind, uint32_t path,
		     uint32_t line, uint32_t function)
{
	struct mark_key key = {file_of(marks, path), line, kind,
			       profile_function(marks->query->profile, function)->name};
	struct mark *mark = intern_row(&marks->table, intern_add(&marks->table, &key));
	mark->function = function;
	if (mark->last_frame != row->key.frame)
		amounts_add(mark->amounts, row->amounts, marks->query->columns.count);
	mark->last_frame = row->key.frame;
}

static void add_to_file(struct marks *marks, const struct row *row, enum mark_kind kind,
			uint32_t path, uint32_t line, uint32_t function)
{
	if (!path)
		return;
	add_mark(marks, row, kind, path, line, function);
	add_mark(marks, row, MARK_THROUGH, path, 0, 0);
}

static void add_row(struct marks *marks, const struct row *row)
{
	const struct profile *profile = marks->query->profile;
	uint32_t own = marks->skips_system ? annotate_own_location(profile, row->key.frame) : 0;
	const struct location *at = profile_location(
		profile, own ? own : profile_frame_location(profile, row->key.frame));
	uint32_t path = at->file ? at->file : profile_function(profile, at->function)->file;
	if (path) {
		add_to_file(marks, row, MARK_LINE, path, at->file ? at->line : 0, 0);
		add_mark(marks, row, MARK_OWN, path, 0, 0);
	} else {
		uint32_t id =
			group_add(&marks->unplaced, (struct row_key){.image = row->key.image});
		struct row *sum = intern_row(&marks->unplaced.table, id);
		amounts_add(sum->amounts, row->amounts, marks->query->columns.count);
	}
	for (;;) {
		const struct function *function = profile_function(profile, at->function);
		// Code in assembly language has lines, but no declaration.
		add_to_file(marks, row, at->caller ? MARK_INLINED : MARK_FUNCTION,
			    function->file ? function->file : at->file, function->line,
			    at->function);
		if (!at->caller)
			return;
		const struct location *call = profile_location(profile, at->caller);
		add_to_file(marks, row, MARK_CALL, call->file, call->line, at->function);
		at = call;
	}
}

// The costlier first: by the first event, all its columns together, and then by the others.
static int compare_costs(const struct query *query, const struct mark *a, const struct mark *b)
{
	uint64_t first = 0, second = 0;
	for (size_t i = 0; i < query->columns.count; i++) {
		if (first != second &&
		    query->columns.at[i].of.series != query->columns.at[i - 1].of.series)
			break;
		first += a->amounts[i].weight;
		second += b->amounts[i].weight;
	}
	return compare_u64(second, first);
}

static int compare_marks(const void *left, const void *right, void *query)
{
	const struct mark *a = *(struct mark *const *)left, *b = *(struct mark *const *)right;
	int order =
		compare_u64(map_key(a->key.line, a->key.kind), map_key(b->key.line, b->key.kind));
	return order ? order : compare_costs(query, a, b);
}

static int compare_files(const void *left, const void *right, void *query)
{
	const struct marked_file *a = left, *b = right;
	int order = compare_costs(query, a->own, b->own);
	return order ? order : strcmp(a->path, b->path);
}

void marks_init(struct marks *marks, const struct query *query, bool skips_system)
{
	size_t columns = query->columns.count;
	*marks = (struct marks){.query = query, .skips_system = skips_system};
	intern_init(&marks->table, sizeof(struct mark) + columns * sizeof(struct amount),
		    sizeof(struct mark_key));
	strtab_init(&marks->paths);
	group_init(&marks->unplaced, columns);
	cleanup(group_deinit) struct group addresses;
	group_cells(&addresses, query, BY_ADDRESS);
	vec_each (row, &addresses.rows)
		add_row(marks, *row);
	for (uint32_t id = 1; id < marks->table.count; id++) {
		const struct mark *mark = intern_row(&marks->table, id);
		struct marked_file *file = &marks->files.at[mark->key.file - 1];
		if (mark->key.kind == MARK_OWN)
			file->own = mark;
		else if (mark->key.kind == MARK_THROUGH)
			file->through = mark;
		else
			vec_push(&file->marks, mark);
	}
	vec_each (file, &marks->files) {
		vec_sort(&file->marks, compare_marks, query);
		// Row 0 is all zeros.
		file->own = file->own ? file->own : intern_row(&marks->table, 0);
	}
	vec_sort(&marks->files, compare_files, query);
	group_list(&marks->unplaced);
	rows_sort(&marks->unplaced.rows, query, &(struct sort_order){0});
}

void marks_deinit(struct marks *marks)
{
	vec_each (file, &marks->files) {
		vec_free(&file->spellings);
		vec_free(&file->marks);
	}
	vec_free(&marks->files);
	intern_deinit(&marks->table);
	strtab_deinit(&marks->paths);
	map_free(&marks->file_of_string);
	group_deinit(&marks->unplaced);
}
