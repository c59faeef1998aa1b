// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/xml_items.h"

#include "libop/report/arcs.h"

struct lister {
	const struct query *query;
	struct intern items;
	struct map processes; // by thread
	bool by_task;
};

static void add(struct lister *lister, size_t column, struct row_key symbol, enum relation relation,
		uint32_t other, uint64_t samples)
{
	struct column_of of = lister->query->columns.at[column].of;
	uint32_t tid = lister->by_task ? of.group : 0;
	uint32_t application =
		symbol.application || lister->by_task ? symbol.application : symbol.image;
	const uint32_t key[XML_LEVELS] = {lister->query->options.axis == AXIS_THREAD
						  ? (uint32_t)map_get(&lister->processes, tid)
						  : tid,
					  application,
					  tid,
					  symbol.image != application,
					  symbol.image,
					  symbol.function,
					  relation,
					  other,
					  lister->by_task ? of.series : (uint32_t)column};
	struct xml_item *item = intern_row(&lister->items, intern_add(&lister->items, key));
	item->samples += samples;
}

static void add_arcs(struct lister *lister)
{
	const struct query *query = lister->query;
	cleanup(arcs_deinit) struct arcs arcs;
	arcs_build(&arcs, query);
	vec_each (row, &arcs.arcs.rows) {
		struct row_key key = (*row)->key;
		for (size_t i = 0; i < query->columns.count; i++) {
			uint64_t samples = (*row)->amounts[i].samples;
			if (!samples)
				continue;
			add(lister, i, arcs_symbol(query, key.application, key.function), CALLEE,
			    key.frame, samples);
			add(lister, i, arcs_symbol(query, key.application, key.frame), CALLER,
			    key.function, samples);
		}
	}
}

static int compare_items(const void *left, const void *right, void *context)
{
	const uint32_t *a = left, *b = right;
	enum xml_level level = 0;
	while (level < XML_CLASS && a[level] == b[level])
		level++;
	if (level == XML_OTHER && a[XML_RELATION] == OWN)
		return compare_u64(profile_frame(context, a[level])->address,
				   profile_frame(context, b[level])->address);
	return compare_u64(a[level], b[level]);
}

static void mark_shown(struct xml_items *items, const struct view *view, const struct query *query)
{
	size_t width = query->shown.count;
	autofree uint64_t *weights =
		xcalloc(profile_count(query->profile, TABLE_FUNCTION) * width, sizeof(*weights));
	for (uint32_t id = 1; id < query->cells.count; id++) {
		const struct cell *cell = query_cell(query, id);
		weights[cell_symbol(query, cell, BY_FUNCTION).function * width +
			cell->key.of.series] += cell->amount.weight;
	}
	vec_each (item, &items->all) {
		uint32_t function = item->key[XML_FUNCTION];
		for (size_t i = 0; i < width && query_allows_function(query, function); i++)
			item->is_shown |=
				percent_of(weights[function * width + i],
					   query_shown(query, i)->total.weight) >= view->threshold;
	}
}

void xml_items_list(struct xml_items *items, const struct view *view, const struct query *query)
{
	const struct profile *profile = query->profile;
	struct lister lister = {.query = query,
				.by_task = query->options.axis == AXIS_PROCESS ||
					   query->options.axis == AXIS_THREAD};
	intern_init(&lister.items, sizeof(struct xml_item), XML_LEVELS * sizeof(uint32_t));
	for (uint32_t id = 1; id < profile_count(profile, TABLE_TASK); id++)
		if (profile_task(profile, id)->pid)
			map_put(&lister.processes, profile_task(profile, id)->tid,
				profile_task(profile, id)->pid);
	for (uint32_t i = 0; i < (lister.by_task ? query->shown.count : query->columns.count); i++)
		vec_push(&items->classes,
			 lister.by_task ? (struct column_of){i, 0} : query->columns.at[i].of);
	for (uint32_t id = 1; id < query->cells.count; id++) {
		const struct cell *cell = query_cell(query, id);
		struct row_key symbol =
			cell_symbol(query, cell, view->details ? BY_ADDRESS : BY_FUNCTION);
		if (cell->amount.samples)
			add(&lister, cell->column, symbol, OWN, symbol.frame, cell->amount.samples);
	}
	if (view->callgraph)
		add_arcs(&lister);
	for (uint32_t id = 1; id < lister.items.count; id++)
		vec_push(&items->all, *(struct xml_item *)intern_row(&lister.items, id));
	intern_deinit(&lister.items);
	map_free(&lister.processes);
	vec_sort(&items->all, compare_items, profile);
	mark_shown(items, view, query);
}

void xml_items_free(struct xml_items *items)
{
	vec_free(&items->all);
	vec_free(&items->classes);
}

struct xml_range xml_run(const struct xml_item *first, const struct xml_item *end,
			 enum xml_level level)
{
	struct xml_range run = {first, first};
	while (run.end < end &&
	       memcmp(run.end->key, first->key, (level + 1) * sizeof(uint32_t)) == 0)
		run.end++;
	return run;
}
