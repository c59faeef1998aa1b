// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/group.h"

void group_init(struct group *group, size_t columns)
{
	*group = (struct group){0};
	intern_init(&group->table, sizeof(struct row) + columns * sizeof(struct amount),
		    sizeof(struct row_key));
}

void group_deinit(struct group *group)
{
	intern_deinit(&group->table);
	vec_free(&group->rows);
}

uint32_t group_add(struct group *group, struct row_key key)
{
	return intern_add(&group->table, &key);
}

struct row *group_find(const struct group *group, struct row_key key)
{
	uint32_t id = intern_find(&group->table, &key);
	return id ? intern_row(&group->table, id) : NULL;
}

void group_list(struct group *group)
{
	group->rows.count = 0;
	for (uint32_t id = 1; id < group->table.count; id++)
		vec_push(&group->rows, intern_row(&group->table, id));
}

struct row_key cell_symbol(const struct query *query, const struct cell *cell,
			   enum group_level level)
{
	const struct profile *profile = query->profile;
	uint32_t frame = profile_node(profile, cell->key.node)->frame,
		 image = profile_frame(profile, frame)->image;
	return (struct row_key){
		.application = cell->key.application,
		.image = level >= BY_IMAGE || !cell->key.application ? image : 0,
		.function = level >= BY_FUNCTION ? profile_frame_function(profile, frame) : 0,
		.frame = level >= BY_ADDRESS ? frame : 0,
	};
}

void group_cells(struct group *group, const struct query *query, enum group_level level)
{
	group_init(group, query->columns.count);
	for (uint32_t id = 1; id < query->cells.count; id++) {
		const struct cell *cell = query_cell(query, id);
		uint32_t row_id = group_add(group, cell_symbol(query, cell, level));
		struct row *row = intern_row(&group->table, row_id);
		amounts_add(&row->amounts[cell->column], &cell->amount, 1);
	}
	group_list(group);
}

struct error *sort_order_parse(struct sort_order *order, const char *list)
{
	static const char *const names[SORT_KEYS] = {"sample", "image", "app-name",
						     "symbol", "debug", "vma"};
	autostrings string_vec words = {0};
	strings_split(&words, list, ",");
	vec_each (word, &words) {
		enum sort_key key = 0;
		while (key < SORT_KEYS && strcasecmp(*word, names[key]) != 0)
			key++;
		if (key == SORT_KEYS)
			return error_new(
				"cannot sort by '%s'; the keys are sample, image, app-name, symbol, debug and vma",
				*word);
		if (order->count < SORT_KEYS)
			order->keys[order->count++] = key;
	}
	return NULL;
}

struct sorting {
	const struct query *query;
	const struct sort_order *order;
};

static uint64_t row_weight(const struct query *query, const struct row *row)
{
	// Threads or CPUs are parts of one whole; events are not.
	uint64_t weight = row->amounts[0].weight;
	for (size_t i = 1; i < query->columns.count &&
			   query->columns.at[i].of.series == query->columns.at[0].of.series;
	     i++)
		weight += row->amounts[i].weight;
	return weight;
}

static int compare_by(const struct query *query, enum sort_key key, const struct row *a,
		      const struct row *b)
{
	struct labels *labels = query->labels;
	const struct function *first = profile_function(query->profile, a->key.function),
			      *second = profile_function(query->profile, b->key.function);
	int order;
	switch (key) {
	case SORT_SAMPLE:
		order = compare_u64(row_weight(query, b), row_weight(query, a));
		for (size_t i = 1; !order && i < query->columns.count; i++)
			order = compare_u64(b->amounts[i].weight, a->amounts[i].weight);
		return order;
	case SORT_IMAGE:
		return a->key.image == b->key.image ? 0
						    : strcmp(label_image(labels, a->key.image),
							     label_image(labels, b->key.image));
	case SORT_APPLICATION:
		return a->key.application == b->key.application
			       ? 0
			       : strcmp(label_image(labels, a->key.application),
					label_image(labels, b->key.application));
	case SORT_SYMBOL:
		return strcmp(label_symbol(labels, a->key.function),
			      label_symbol(labels, b->key.function));
	case SORT_DEBUG:
		order = strcmp(label_path(labels, first->file), label_path(labels, second->file));
		return order ? order : compare_u64(first->line, second->line);
	default:
		order = compare_u64(first->start, second->start);
		return order ? order
			     : compare_u64(profile_frame(query->profile, a->key.frame)->address,
					   profile_frame(query->profile, b->key.frame)->address);
	}
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct sorting *sorting = context;
	const struct sort_order *keys = sorting->order;
	const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;
	int order = 0;
	for (size_t i = 0; !order && i < keys->count + SORT_KEYS; i++)
		order = compare_by(
			sorting->query,
			i < keys->count ? keys->keys[i] : (enum sort_key)(i - keys->count), a, b);
	return keys->reverse ? -order : order;
}

void rows_sort(row_vec *rows, const struct query *query, const struct sort_order *order)
{
	struct sorting sorting = {query, order};
	vec_sort(rows, compare_rows, &sorting);
}

bool row_reaches(const struct row *row, const struct query *query, double percent)
{
	for (size_t i = 0; i < query->columns.count; i++)
		if (percent_of(row->amounts[i].weight, query->columns.at[i].total.weight) >=
		    percent)
			return true;
	return false;
}
