// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/html_samples.h"

#include "libop/base/clock.h"

enum {
	MOST_SLICES = 256,
	FEWEST_SLICES = 16,
	SAMPLES_EACH_SLICE = 8,
	MOST_ROWS = 1 << 20, // beyond which slices are joined
	EVERY_PERSPECTIVE = 7,
};

static bool shape_has(const struct profile *profile, uint32_t shape, const char *name)
{
	for (; shape; shape = profile_shape(profile, shape)->rest) {
		uint32_t metric = profile_shape(profile, shape)->metric;
		if (equal(profile_string(profile, profile_metric(profile, metric)->name), name))
			return true;
	}
	return false;
}

// The scheduler's tallies have no code to be shown under.
static bool has_contexts(const struct profile *profile, const struct series *series)
{
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++)
		if (profile_metric(profile, profile_shape(profile, id)->metric)->name ==
			    series->metric.name &&
		    shape_has(profile, id, METRIC_SCHEDULING) &&
		    !shape_has(profile, id, METRIC_OFF_CPU))
			return false;
	return true;
}

// Unless the selection names events, the page offers all that have anything to show.
static struct error *widen_query(struct samples *samples, const struct query *query)
{
	samples->query = query;
	samples->selection = *query->selection;
	string_vec *events = &samples->selection.events;
	*events = (string_vec){0};
	vec_each (name, &query->selection->events)
		strings_add(events, "%s", *name);
	if (events->count)
		return NULL;
	bool is_wider = false;
	vec_each (series, &query->series) {
		uint32_t flags = series->metric.flags;
		if ((flags & (METRIC_COUNTER | METRIC_HIDDEN | METRIC_UNAVAILABLE)) ||
		    !(flags & METRIC_PRIMARY ||
		      (series->total.weight && has_contexts(query->profile, series))))
			continue;
		strings_add(events, "%s", series->name);
		is_wider |= !(flags & METRIC_PRIMARY);
	}
	if (!is_wider)
		return NULL;
	samples->query = &samples->own_query;
	return query_run(&samples->own_query, query->reader, query->labels, &samples->selection,
			 query->options);
}

// `positions` has query_shown_position of each metric.
static void find_kind(struct samples *samples, uint32_t id, const uint32_t *positions)
{
	const struct query *query = samples->query;
	struct sample_kind *kind = &samples->kinds[id];
	uint32_t flags = 0;
	for (uint32_t at = id; at; at = profile_shape(query->profile, at)->rest) {
		const struct shape *shape = profile_shape(query->profile, at);
		flags |= profile_metric(query->profile, shape->metric)->flags;
		if (!positions[shape->metric])
			continue;
		struct sample_use use = {positions[shape->metric] - 1, shape->slot};
		vec_push(&kind->uses, use);
		kind->slots |= 1U << use.slot;
		kind->scales[use.slot] =
			MAX(kind->scales[use.slot],
			    percent_of(1, query_shown(query, use.series)->total.weight));
		samples->slot_count = MAX(samples->slot_count, use.slot + 1);
	}
	kind->perspectives = ~(flags / METRIC_NOT_FLAT) & EVERY_PERSPECTIVE;
	kind->is_wait = shape_has(query->profile, id, METRIC_OFF_CPU);
	kind->is_timed = kind->is_wait || !(flags & METRIC_UNSAMPLED);
}

static void find_kinds(struct samples *samples)
{
	const struct profile *profile = samples->query->profile;
	autovec id_vec positions = {0};
	for (uint32_t id = 0; id < profile_count(profile, TABLE_METRIC); id++)
		vec_push(&positions, query_shown_position(samples->query, id));
	samples->kinds = xcalloc(profile_count(profile, TABLE_SHAPE), sizeof(*samples->kinds));
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++)
		find_kind(samples, id, positions.at);
}

static uint64_t wait_start_us(const struct entry *entry)
{
	return entry->time_us - MIN(entry->time_us, entry->weight / NS_PER_US);
}

static void take_wait(void *context, const struct entry *entry)
{
	struct samples *samples = context;
	if (samples->kinds[entry->shape].uses.count)
		samples->start_us = MIN(samples->start_us, wait_start_us(entry));
}

static void cut_time(struct samples *samples)
{
	const struct query *query = samples->query;
	samples->start_us = query->times.first_us;
	query_visit_series(query, METRIC_OFF_CPU, take_wait, samples);
	uint64_t span_us = query->times.last_us - samples->start_us;
	samples->slices = MOST_SLICES;
	while (samples->slices > FEWEST_SLICES && !query_find(query, METRIC_OFF_CPU) &&
	       samples->slices * SAMPLES_EACH_SLICE > query->samples)
		samples->slices /= 2;
	if (!span_us || profile_fact(query->profile, FACT_EXACT))
		samples->slices = 1;
	samples->slice_us = span_us / samples->slices + 1;
}

static uint32_t thread_of(struct samples *samples, uint32_t id)
{
	uint32_t *thread = &samples->thread_of.at[id];
	if (!*thread) {
		const struct task *task = profile_task(samples->query->profile, id);
		// Unlike a row of zeros, the idle task needs an id.
		*thread = intern_add(&samples->threads, (uint32_t[]){task->pid, task->tid,
								     task->rank + 1, task->host});
	}
	((struct sample_thread *)intern_row(&samples->threads, *thread))->task = id;
	return *thread;
}

// The string that names an entry's root in the tree.
static uint32_t root_of(struct samples *samples, const struct entry *entry)
{
	const struct query *query = samples->query;
	const struct task *task = profile_task(query->profile, entry->task);
	if (query->options.axis == AXIS_NONE)
		return task->process_name;
	uint32_t group = query_group_of(query, entry);
	uint64_t key = map_key(task->process_name, group);
	if (!map_get(&samples->roots, key))
		map_put(&samples->roots, key, tree_root_label(query, task->process_name, group));
	return map_get(&samples->roots, key);
}

static uint32_t place_of(struct samples *samples, const struct entry *entry)
{
	const struct profile *profile = samples->query->profile;
	struct placed *placed = &samples->placed[entry->node];
	uint32_t root = root_of(samples, entry);
	if (!placed->place || placed->root != root) {
		uint32_t key[] = {
			tree_place(&samples->tree, root, entry->node),
			profile_frame_location(profile, profile_node(profile, entry->node)->frame)};
		*placed = (struct placed){root, intern_add(&samples->places, key)};
	}
	return placed->place;
}

static void add_to_row(struct samples *samples, struct sample_key key, const struct amount *amounts)
{
	struct sample_row *row = intern_row(&samples->rows, intern_add(&samples->rows, &key));
	amounts_add(row->amounts, amounts, samples->slot_count);
}

static void halve_slices(struct samples *samples)
{
	cleanup(intern_deinit) struct intern fine = samples->rows;
	intern_init(&samples->rows, fine.row_size, fine.key_size);
	for (uint32_t id = 1; id < fine.count; id++) {
		struct sample_row *row = intern_row(&fine, id);
		row->key.slice /= 2;
		add_to_row(samples, row->key, row->amounts);
	}
	samples->slices /= 2;
	samples->slice_us *= 2;
}

static uint32_t slice_at(const struct samples *samples, uint64_t time_us)
{
	return MIN((MAX(time_us, samples->start_us) - samples->start_us) / samples->slice_us,
		   samples->slices - 1);
}

// Gives each slice before the last the part of a wait that lay in it, and leaves the rest.
static void spread_wait(struct samples *samples, const struct entry *entry, struct sample_key key,
			struct amount *amounts)
{
	uint64_t from_us = wait_start_us(entry);
	uint32_t last = key.slice;
	for (key.slice = slice_at(samples, from_us); key.slice < last; key.slice++) {
		uint64_t to_us = samples->start_us + (key.slice + 1) * samples->slice_us;
		struct amount part[1 + ENTRY_VALUES] = {
			{.weight = MIN((to_us - from_us) * NS_PER_US, amounts->weight)}};
		add_to_row(samples, key, part);
		amounts->weight -= part->weight;
		from_us = to_us;
	}
}

static void take_entry(void *context, const struct entry *entry)
{
	struct samples *samples = context;
	const struct sample_kind *kind = &samples->kinds[entry->shape];
	if (kind->perspectives & samples->visited)
		return;
	struct sample_key key = {entry->shape, thread_of(samples, entry->task),
				 kind->is_timed ? slice_at(samples, entry->time_us) : 0,
				 place_of(samples, entry)};
	struct sample_place *place = intern_row(&samples->places, key.place);
	struct amount amounts[1 + ENTRY_VALUES] = {0};
	for (uint32_t slot = 0; slot < samples->slot_count; slot++) {
		uint64_t times = slot ? entry->values[slot - 1] : 1;
		amounts[slot] = (struct amount){entry->count * times, entry->weight * times};
		place->share += kind->scales[slot] * (double)(int64_t)amounts[slot].weight;
	}
	if (kind->is_wait)
		spread_wait(samples, entry, key, amounts);
	add_to_row(samples, key, amounts);
	if (samples->rows.count > MOST_ROWS && samples->slices > FEWEST_SLICES)
		halve_slices(samples);
}

// An exact run stores some costs once for each perspective.
static struct error *take_perspective(struct samples *samples, enum perspective perspective)
{
	const struct query *query = samples->query;
	bool has_more = false;
	for (uint32_t id = 1; id < profile_count(query->profile, TABLE_SHAPE); id++)
		has_more |= samples->kinds[id].uses.count &&
			    samples->kinds[id].perspectives >> perspective & 1 &&
			    !(samples->kinds[id].perspectives & samples->visited);
	if (has_more) {
		cleanup(query_deinit) struct query other = {0};
		struct query_options options = query->options;
		options.perspective = perspective;
		TRY(query_run(&other, query->reader, query->labels, query->selection, options));
		query_visit(&other, take_entry, samples);
	}
	samples->visited |= 1U << perspective;
	return NULL;
}

struct error *samples_gather(struct samples *samples, const struct query *query)
{
	*samples = (struct samples){.slot_count = 1};
	TRY(widen_query(samples, query));
	query = samples->query;
	find_kinds(samples);
	cut_time(samples);
	// Amounts are in the rows, so the tree's nodes need room for no more than one.
	struct query narrow = *query;
	narrow.shown.count = 1;
	tree_open(&samples->tree, &narrow,
		  (struct tree_options){.inlined = true, .fold_recursion = true});
	samples->tree.query = query;
	intern_init(&samples->places, sizeof(struct sample_place),
		    offsetof(struct sample_place, share));
	intern_init(&samples->threads, sizeof(struct sample_thread),
		    offsetof(struct sample_thread, task));
	intern_init(&samples->rows,
		    sizeof(struct sample_row) + samples->slot_count * sizeof(struct amount),
		    sizeof(struct sample_key));
	vec_extend(&samples->thread_of, profile_count(query->profile, TABLE_TASK));
	samples->placed =
		xcalloc(profile_count(query->profile, TABLE_NODE), sizeof(*samples->placed));
	query_visit(query, take_entry, samples);
	samples->visited = 1U << TOP_DOWN;
	TRY(take_perspective(samples, BOTTOM_UP));
	return take_perspective(samples, FLAT);
}

static uint64_t any_order(const void *unused, uint32_t id)
{
	(void)unused, (void)id;
	return 0;
}

static void find_outermost(struct samples *samples)
{
	struct tree *tree = &samples->tree;
	autofree uint32_t *functions = xcalloc(tree->nodes.count, sizeof(*functions));
	for (uint32_t id = 1; id < tree->nodes.count; id++)
		functions[id] = tree_function(tree, id);
	nodes_in_order(&tree->nodes, any_order, NULL, &tree->order);
	tree_outermost(tree, functions, profile_count(samples->query->profile, TABLE_FUNCTION),
		       &samples->outermost);
}

static int64_t *totals_from(const struct samples *samples, uint32_t series,
			    enum perspective perspective)
{
	const struct tree *tree = &samples->tree;
	autofree uint64_t *weights = xcalloc(tree->nodes.count, sizeof(*weights));
	for (uint32_t id = 1; id < samples->rows.count; id++) {
		const struct sample_row *row = intern_row(&samples->rows, id);
		const struct sample_kind *kind = &samples->kinds[row->key.shape];
		const struct sample_place *place = intern_row(&samples->places, row->key.place);
		vec_each (use, &kind->uses)
			if (use->series == series && kind->perspectives >> perspective & 1)
				weights[place->node] += row->amounts[use->slot].weight;
	}
	for (uint32_t id = tree->nodes.count - 1; id; id--)
		weights[tree_node(tree, id)->parent] += weights[id];
	uint64_t *totals =
		xcalloc(profile_count(samples->query->profile, TABLE_FUNCTION), sizeof(*totals));
	vec_each (id, &samples->outermost)
		totals[tree_function(tree, *id)] += weights[*id];
	return (int64_t *)totals;
}

int64_t *samples_function_totals(struct samples *samples, uint32_t series)
{
	if (!samples->outermost.count)
		find_outermost(samples);
	int64_t *totals = totals_from(samples, series, TOP_DOWN);
	if (!query_counter(samples->query, COUNTER_FOLDED))
		return totals;
	// Each perspective lacks some of a function's callers or callees.
	autofree int64_t *others = totals_from(samples, series, BOTTOM_UP);
	for (uint32_t id = 0; id < profile_count(samples->query->profile, TABLE_FUNCTION); id++)
		totals[id] = MAX(totals[id], others[id]);
	return totals;
}

void samples_deinit(struct samples *samples)
{
	for (uint32_t id = 0;
	     samples->kinds && id < profile_count(samples->query->profile, TABLE_SHAPE); id++)
		vec_free(&samples->kinds[id].uses);
	free(samples->kinds);
	free(samples->placed);
	tree_deinit(&samples->tree);
	intern_deinit(&samples->places);
	intern_deinit(&samples->threads);
	intern_deinit(&samples->rows);
	vec_free(&samples->thread_of);
	vec_free(&samples->outermost);
	map_free(&samples->roots);
	query_deinit(&samples->own_query);
	strings_free(&samples->selection.events);
}
