// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/query.h"

#include <inttypes.h>

#include "libop/base/map.h"

// What the entries of one shape come to, and which of the shown series they count in.
struct shape_plan {
	struct amount sums[1 + ENTRY_VALUES], incomplete[1 + ENTRY_VALUES]; // by slot
	bool planned, is_left_out, is_counter, is_unsampled, is_visited;
	VEC(struct use { uint32_t series, slot; }) uses;
};

struct scan {
	struct query *query;
	struct filter filter;
	id_vec metric_series; // by metric: its position in query->series plus 1, or 0
	id_vec shown_at;      // by series: its position among those shown plus 1, or 0
	struct shape_plan *plans;
	byte_vec node_is_cut;
	uint32_t *first_cells; // by node
	bool every_sample;
	entry_fn visit;
	void *context;
};

static bool is_cycles_or_stand_in(const char *name)
{
	return !strcasecmp(name, "CPU_CLK_UNHALTED") || equal(name, "cycles") ||
	       equal(name, "cpu-clock");
}

static bool is_named(const struct selection *selection, const char *name, bool loosely)
{
	vec_each (wanted, &selection->events)
		if (!strcasecmp(*wanted, name) ||
		    (loosely && !strncasecmp(*wanted, name, strlen(*wanted)) &&
		     name[strlen(*wanted)] == ':') ||
		    (loosely && !strcasecmp(*wanted, "CPU_CLK_UNHALTED") &&
		     is_cycles_or_stand_in(name)))
			return true;
	return globs_match(&selection->events, name);
}

static bool is_selected(const struct selection *selection, const struct metric *metric)
{
	return numbers_allow(&selection->counts, metric->count) &&
	       numbers_allow(&selection->unit_masks, metric->unit_mask);
}

static void find_series(struct scan *scan, const struct selection *selection)
{
	struct query *query = scan->query;
	vec_extend(&scan->metric_series, profile_count(query->profile, TABLE_METRIC));
	cleanup(map_free) struct map known = {0};
	for (uint32_t id = 1; id < scan->metric_series.count; id++) {
		const struct metric *metric = profile_metric(query->profile, id);
		bool counter = metric->flags & METRIC_COUNTER;
		if (!counter && !is_selected(selection, metric))
			continue;
		uint64_t key = map_key(metric->name, counter ? UINT32_MAX
						     : query->options.merge_unit_masks
							     ? 0
							     : (uint32_t)metric->unit_mask);
		if (!map_get(&known, key)) {
			vec_push(&query->series,
				 {.name = profile_string(query->profile, metric->name),
				  .metric = *metric});
			map_put(&known, key, query->series.count);
		}
		scan->metric_series.at[id] = map_get(&known, key);
		struct series *series = &query->series.at[scan->metric_series.at[id] - 1];
		series->metric.flags |=
			metric->flags & (METRIC_PRIMARY | METRIC_UNAVAILABLE | METRIC_FILTERED);
		series->mixed |= series->metric.count != metric->count ||
				 series->metric.frequency_hz != metric->frequency_hz ||
				 ((series->metric.flags ^ metric->flags) &
				  (METRIC_USER_ONLY | METRIC_KERNEL_ONLY));
	}
}

static struct error *no_such_event(const struct query *query)
{
	autostrings string_vec names = {0};
	vec_each (series, &query->series)
		if (series->metric.flags & METRIC_PRIMARY)
			strings_add(&names, "%s", series->name);
	autofree char *list = strings_join(&names, ", ");
	return error_new(
		"no sample files found: no event matches the profile specification%s%s; --summary lists all",
		*list ? "; the session has " : "", list);
}

static bool names_metrics(const struct selection *selection)
{
	return selection->events.count || selection->counts.count || selection->unit_masks.count;
}

static struct error *choose_series(struct scan *scan, const struct selection *selection)
{
	struct query *query = scan->query;
	const char *unavailable = NULL;
	bool refused = false;
	vec_extend(&scan->shown_at, query->series.count);
	for (int loosely = 0; loosely < 2 && !query->shown.count; loosely++) {
		for (uint32_t i = 0; i < query->series.count; i++) {
			const struct series *series = &query->series.at[i];
			bool usual = query->options.series
					     ? equal(series->name, query->options.series)
					     : series->metric.flags & METRIC_PRIMARY;
			if ((series->metric.flags & METRIC_COUNTER) ||
			    !(selection->events.count ? is_named(selection, series->name, loosely)
						      : usual))
				continue;
			if (series->metric.flags & METRIC_UNAVAILABLE) {
				unavailable = series->name;
				vec_each (wanted, &selection->events)
					refused |= !strcasecmp(*wanted, unavailable);
				if (refused)
					break;
				continue;
			}
			vec_push(&query->shown, i);
			scan->shown_at.at[i] = query->shown.count;
		}
	}
	scan->every_sample =
		query->options.every_sample && !selection->events.count && query->shown.count;
	bool narrowed = names_metrics(selection);
	if ((query->shown.count && !refused) ||
	    (!narrowed && (!unavailable || query->options.every_sample)))
		return NULL;
	return unavailable
		       ? error_new(
				 "%s is unavailable: the CPU or kernel that recorded this session cannot report it",
				 unavailable)
		       : no_such_event(query);
}

uint32_t query_shown_position(const struct query *query, uint32_t metric)
{
	uint32_t series = query->scan->metric_series.at[metric];
	return series ? query->scan->shown_at.at[series - 1] : 0;
}

static struct shape_plan *plan_of(struct scan *scan, uint32_t id)
{
	const struct profile *profile = scan->query->profile;
	struct shape_plan *plan = &scan->plans[id];
	if (plan->planned)
		return plan;
	uint32_t flags = 0;
	for (uint32_t at = id; at; at = profile_shape(profile, at)->rest)
		flags |= profile_metric(profile, profile_shape(profile, at)->metric)->flags;
	plan->is_counter = flags & METRIC_COUNTER;
	plan->is_unsampled = flags & METRIC_UNSAMPLED;
	plan->is_left_out = flags & METRIC_NOT_FLAT << scan->query->options.perspective;
	for (; id; id = profile_shape(profile, id)->rest) {
		const struct shape *shape = profile_shape(profile, id);
		uint32_t position = query_shown_position(scan->query, shape->metric);
		if (scan->every_sample && !plan->is_counter && (!plan->is_unsampled || position) &&
		    !plan->uses.count)
			vec_push(&plan->uses, {0, 0});
		else if (!scan->every_sample && position)
			vec_push(&plan->uses, {position - 1, shape->slot});
	}
	plan->planned = true;
	return plan;
}

static inline struct amount entry_amount(const struct entry *entry, uint32_t slot)
{
	uint64_t times = slot ? entry->values[slot - 1] : 1;
	return (struct amount){entry->count * times, entry->weight * times};
}

uint32_t query_group_of(const struct query *query, const struct entry *entry)
{
	const struct task *task = profile_task(query->profile, entry->task);
	if (query->options.axis == AXIS_OBJECT)
		return data_object_of(query->data_objects, entry);
	const uint32_t groups[] = {[AXIS_NONE] = 0,
				   [AXIS_PROCESS] = task->pid,
				   [AXIS_THREAD] = task->tid,
				   [AXIS_CPU] = entry->cpu - 1,
				   [AXIS_RANK] = task->rank - 1,
				   [AXIS_HOST] = task->host};
	return groups[query->options.axis];
}

static void add_to_cell(struct query *query, const struct entry *entry, uint32_t series,
			struct amount amount)
{
	const struct profile *profile = query->profile;
	bool merged =
		query->options.merge_applications ||
		(query->options.merge_kernel &&
		 profile_image(
			 profile,
			 profile_frame(profile, profile_node(profile, entry->node)->frame)->image)
				 ->kind == IMAGE_KERNEL);
	struct cell_key key = {entry->node,
			       merged ? 0 : entry_application(query->profile, entry),
			       profile_task(profile, entry->task)->process_name,
			       {series, query_group_of(query, entry)}};
	uint32_t id = intern_add_under(&query->cells, &query->scan->first_cells[entry->node], &key);
	struct cell *cell = intern_row(&query->cells, id);
	amounts_add(&cell->amount, &amount, 1);
}

static void take_entries(void *context, const struct entry *entries, size_t count)
{
	struct scan *scan = context;
	struct query *query = scan->query;
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		struct shape_plan *plan = plan_of(scan, entry->shape);
		if (plan->is_left_out ||
		    (!plan->is_counter && (!entry->node || !filter_passes(&scan->filter, entry))))
			continue;
		for (uint32_t slot = 0; slot <= ENTRY_VALUES; slot++) {
			struct amount amount = entry_amount(entry, slot);
			amounts_add(&plan->sums[slot], &amount, 1);
		}
		for (uint32_t slot = 0; scan->node_is_cut.at[entry->node] && slot <= ENTRY_VALUES;
		     slot++) {
			struct amount amount = entry_amount(entry, slot);
			amount.samples = amount.samples ? entry->count : 0;
			amounts_add(&plan->incomplete[slot], &amount, 1);
		}
		if (!plan->uses.count)
			continue;
		query->any = true;
		if (!scan->every_sample || !plan->is_unsampled) {
			query->samples += entry->count;
			query->times.first_us = MIN(query->times.first_us, entry->time_us);
			query->times.last_us = MAX(query->times.last_us, entry->time_us);
		}
		vec_each (use, &plan->uses) {
			struct amount amount = entry_amount(entry, use->slot);
			double square = (double)amount.weight * (double)amount.weight;
			query->series.at[query->shown.at[use->series]].squares +=
				entry->count > 1 ? square / (double)entry->count : square;
			if ((amount.samples || amount.weight) && !query->options.totals_only)
				add_to_cell(query, entry, use->series, amount);
		}
	}
}

static void visit_entries(void *context, const struct entry *entries, size_t count)
{
	struct scan *scan = context;
	for (const struct entry *entry = entries; entry < entries + count; entry++)
		if (scan->plans[entry->shape].is_visited &&
		    !scan->plans[entry->shape].is_left_out && entry->node &&
		    filter_passes(&scan->filter, entry))
			scan->visit(scan->context, entry);
}

void query_visit_series(const struct query *query, const char *name, entry_fn visit, void *context)
{
	const struct profile *profile = query->profile;
	struct scan *scan = query->scan;
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++) {
		const struct shape *shape = profile_shape(profile, id);
		scan->plans[id].is_visited =
			!name ? scan->plans[id].uses.count
			      : scan->plans[shape->rest].is_visited ||
					equal(profile_string(
						      profile,
						      profile_metric(profile, shape->metric)->name),
					      name);
	}
	scan->visit = visit;
	scan->context = context;
	if (!name || query_find(query, name))
		reader_scan(query->reader, visit_entries, scan);
}

void query_visit(const struct query *query, entry_fn visit, void *context)
{
	query_visit_series(query, NULL, visit, context);
}

static void visit_all(void *context, const struct entry *entries, size_t count)
{
	struct scan *scan = context;
	bool narrowed = names_metrics(scan->query->selection);
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		const struct shape_plan *plan = plan_of(scan, entry->shape);
		if (plan->is_counter || ((!narrowed || plan->uses.count) && entry->node &&
					 filter_passes(&scan->filter, entry)))
			scan->visit(scan->context, entry);
	}
}

void query_visit_all(const struct query *query, entry_fn visit, void *context)
{
	query->scan->visit = visit;
	query->scan->context = context;
	reader_scan(query->reader, visit_all, query->scan);
}

bool query_keeps_metric(const struct query *query, uint32_t metric)
{
	return !names_metrics(query->selection) || query_shown_position(query, metric);
}

static void sum_series(struct scan *scan)
{
	const struct profile *profile = scan->query->profile;
	for (uint32_t first = 1; first < profile_count(profile, TABLE_SHAPE); first++) {
		struct shape_plan *plan = &scan->plans[first];
		for (uint32_t id = first; plan->planned && id;
		     id = profile_shape(profile, id)->rest) {
			const struct shape *shape = profile_shape(profile, id);
			uint32_t position = scan->metric_series.at[shape->metric];
			if (!position)
				continue;
			struct series *series = &scan->query->series.at[position - 1];
			amounts_add(&series->total, &plan->sums[shape->slot], 1);
			amounts_add(&series->incomplete, &plan->incomplete[shape->slot], 1);
		}
	}
}

/*
 * The one rule for whether a series is sampled or measured. A metric is worked out from those
 * before it in a shape, and so is measured if one of those is. Wasted accesses are stored alike
 * whether all were seen or only some, and the session's facts tell which.
 */
static void mark_sampled_series(struct scan *scan)
{
	struct query *query = scan->query;
	const struct profile *profile = query->profile;
	bool samples_waste =
		     profile_fact(profile, FACT_WASTE_SOURCE) || profile_fact(profile, FACT_BURSTS),
	     misses_events =
		     query_counter(query, COUNTER_LOST) || query_counter(query, COUNTER_THROTTLED);
	enum { SAMPLED, MEASURED, SAMPLED_WASTE };
	autofree uint8_t *kinds = xcalloc(profile_count(profile, TABLE_SHAPE), 1);
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++) {
		const struct shape *shape = profile_shape(profile, id);
		const struct metric *metric = profile_metric(profile, shape->metric);
		bool counts_each = metric->count == 1 && !(metric->flags & METRIC_NANOSECONDS) &&
				   !misses_events;
		if (kinds[shape->rest] != SAMPLED)
			kinds[id] = kinds[shape->rest];
		else if (samples_waste &&
			 equal(profile_string(profile, metric->name), METRIC_WASTE))
			kinds[id] = SAMPLED_WASTE;
		else if ((metric->flags & METRIC_UNSAMPLED) || counts_each)
			kinds[id] = MEASURED;
		uint32_t position = scan->metric_series.at[shape->metric];
		if (position)
			query->series.at[position - 1].is_sampled |= kinds[id] != MEASURED;
	}
	// An event that never occurred may be in no shape.
	vec_each (series, &query->series)
		series->is_sampled |= !series->total.weight && series->metric.count != 1 &&
				      !(series->metric.flags & METRIC_UNSAMPLED);
}

static enum event_time time_kind_of(const struct profile *profile, const struct metric *metric)
{
	enum event_time kind = metric->flags & METRIC_COUNTER ? 0 : EVENT_TIMES;
	while (kind < EVENT_TIMES &&
	       !equal(profile_string(profile, metric->name), event_time_names[kind]))
		kind++;
	return kind;
}

static void add_event_times(event_times_vec *all, const struct event_times *more)
{
	vec_each (times, all) {
		if (equal(times->name, more->name) && times->unit_mask == more->unit_mask) {
			times->count = MAX(times->count, more->count);
			return event_times_add(times, more);
		}
	}
	vec_push(all, *more);
}

static void sum_event_times(struct scan *scan)
{
	struct query *query = scan->query;
	const struct profile *profile = query->profile;
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++) {
		const struct metric *metric =
			profile_metric(profile, profile_shape(profile, id)->metric);
		enum event_time kind = time_kind_of(profile, metric);
		if (kind == EVENT_TIMES || !metric->description ||
		    !is_selected(query->selection, metric))
			continue;
		struct event_times times = {.name = profile_string(profile, metric->description),
					    .count = metric->count,
					    .unit_mask = metric->unit_mask,
					    .scaled_elsewhere = kind == TIME_SCALED};
		times.ns[kind] = scan->plans[id].sums[0].weight;
		add_event_times(&query->event_times, &times);
	}
}

// Gives each series its events' times, and keeps only those that bear on the selection.
static void assign_event_times(struct scan *scan)
{
	struct query *query = scan->query;
	size_t kept = 0;
	vec_each (times, &query->event_times) {
		bool bears = !query->selection->events.count &&
			     (query->options.every_sample || query_is_sampled(query));
		vec_each (series, &query->series) {
			bool is_own = equal(event_times_name(series->name), times->name) &&
				      (query->options.merge_unit_masks ||
				       series->metric.unit_mask == times->unit_mask);
			if (is_own) {
				event_times_add(&series->times, times);
				series->is_sampled |= event_times_took_turns(times);
			}
			bears |= scan->shown_at.at[series - query->series.at] &&
				 (is_own || (series->is_sampled &&
					     (series->metric.flags & METRIC_AUXILIARY)));
		}
		if (bears)
			query->event_times.at[kept++] = *times;
	}
	query->event_times.count = kept;
}

// An auxiliary metric follows its event in a shape. It takes the times of the one that ran least.
static void inherit_event_times(struct scan *scan)
{
	const struct profile *profile = scan->query->profile;
	for (uint32_t id = 1; id < profile_count(profile, TABLE_SHAPE); id++) {
		const struct shape *shape = profile_shape(profile, id);
		uint32_t own = scan->metric_series.at[shape->metric],
			 rest = scan->metric_series.at[profile_shape(profile, shape->rest)->metric];
		if (!own || !rest)
			continue;
		struct series *series = &scan->query->series.at[own - 1];
		const struct event_times *times = &scan->query->series.at[rest - 1].times;
		if ((series->metric.flags & METRIC_AUXILIARY) &&
		    event_times_running_percent(times) <=
			    event_times_running_percent(&series->times))
			series->times = *times;
	}
}

static int compare_columns(const void *left, const void *right, void *unused)
{
	const struct column_of *a = left, *b = right;
	(void)unused;
	return compare_u64(map_key(a->series, a->group), map_key(b->series, b->group));
}

static void find_columns(struct query *query)
{
	cleanup(map_free) struct map positions = {0};
	for (uint32_t series = 0; query->options.axis == AXIS_NONE && series < query->shown.count;
	     series++)
		map_put(&positions, map_key(series, 0), 1);
	for (uint32_t id = 1; query->options.axis != AXIS_NONE && id < query->cells.count; id++)
		map_put(&positions,
			map_key(query_cell(query, id)->key.of.series,
				query_cell(query, id)->key.of.group),
			1);
	for (struct map_slot *slot = NULL; (slot = map_next(&positions, slot));)
		vec_push(&query->columns, {.of = {slot->key >> 32, (uint32_t)slot->key}});
	vec_sort(&query->columns, compare_columns, NULL);
	vec_each (column, &query->columns)
		map_put(&positions, map_key(column->of.series, column->of.group),
			column - query->columns.at + 1);
	for (uint32_t id = 1; query->columns.count && id < query->cells.count; id++) {
		struct cell *cell = intern_row(&query->cells, id);
		cell->column =
			map_get(&positions, map_key(cell->key.of.series, cell->key.of.group)) - 1;
		amounts_add(&query->columns.at[cell->column].total, &cell->amount, 1);
	}
}

static void mark_cut_nodes(const struct profile *profile, byte_vec *is_cut)
{
	vec_extend(is_cut, profile_count(profile, TABLE_NODE));
	for (uint32_t id = 1; id < is_cut->count; id++) {
		const struct node *node = profile_node(profile, id);
		is_cut->at[id] =
			node->parent
				? is_cut->at[node->parent]
				: profile_image(profile, profile_frame(profile, node->frame)->image)
						  ->kind == IMAGE_CUT;
	}
}

struct error *query_run(struct query *query, struct reader *reader, struct labels *labels,
			const struct selection *selection, struct query_options options)
{
	*query = (struct query){.reader = reader,
				.selection = selection,
				.profile = &reader->profile,
				.labels = labels,
				.options = options,
				.times = {UINT64_MAX, 0}};
	intern_init(&query->cells, sizeof(struct cell), sizeof(struct cell_key));
	struct scan *scan = query->scan = xcalloc(1, sizeof(*scan));
	scan->query = query;
	scan->plans = xcalloc(profile_count(query->profile, TABLE_SHAPE), sizeof(*scan->plans));
	find_series(scan, selection);
	TRY(choose_series(scan, selection));
	filter_init(&scan->filter, selection, labels, options.whole_stacks);
	query->data_objects = &scan->filter.data_objects;
	mark_cut_nodes(query->profile, &scan->node_is_cut);
	autofree uint32_t *first_cells = scan->first_cells =
		options.totals_only ? NULL : xcalloc(scan->node_is_cut.count, sizeof(uint32_t));
	reader_scan(reader, take_entries, scan);
	sum_series(scan);
	mark_sampled_series(scan);
	sum_event_times(scan);
	assign_event_times(scan);
	inherit_event_times(scan);
	find_columns(query);
	return NULL;
}

static void scan_destroy(struct scan *scan)
{
	if (!scan)
		return;
	for (uint32_t shape = 0; shape < profile_count(scan->query->profile, TABLE_SHAPE); shape++)
		vec_free(&scan->plans[shape].uses);
	free(scan->plans);
	filter_deinit(&scan->filter);
	vec_free(&scan->node_is_cut);
	vec_free(&scan->metric_series);
	vec_free(&scan->shown_at);
	free(scan);
}

void query_deinit(struct query *query)
{
	scan_destroy(query->scan);
	vec_free(&query->series);
	vec_free(&query->event_times);
	vec_free(&query->shown);
	vec_free(&query->columns);
	intern_deinit(&query->cells);
}

bool query_allows_function(const struct query *query, uint32_t function)
{
	return filter_allows_function(&query->scan->filter, function);
}

const struct series *query_find(const struct query *query, const char *name)
{
	vec_each (series, &query->series)
		if (equal(series->name, name))
			return series;
	return NULL;
}

bool query_is_sampled(const struct query *query)
{
	for (size_t i = 0; i < query->shown.count; i++)
		if (query_shown(query, i)->is_sampled)
			return true;
	return !query->shown.count;
}

uint64_t query_counter(const struct query *query, const char *name)
{
	const struct series *series = query_find(query, name);
	return series ? series->total.samples : 0;
}

char *query_group_label(const struct query *query, uint32_t group)
{
	static const char *const tags[] = {[AXIS_NONE] = "",
					   [AXIS_PROCESS] = "tgid",
					   [AXIS_THREAD] = "tid",
					   [AXIS_CPU] = "cpu",
					   [AXIS_RANK] = "rank"};
	if (query->options.axis == AXIS_HOST)
		return concat("host:", profile_string(query->profile, group), NULL);
	if (query->options.axis == AXIS_OBJECT)
		return concat("object:",
			      group ? data_object_name(query->data_objects, group) : "none", NULL);
	return format_text("%s:%d", tags[query->options.axis], (int32_t)group);
}

char *query_column_label(const struct query *query, size_t column)
{
	struct column_of of = query->columns.at[column].of;
	const struct series *series = query_shown(query, of.series);
	if (query->options.axis != AXIS_NONE && query->shown.count == 1)
		return query_group_label(query, of.group);
	return series->metric.count ? format_text("%s:%" PRIu64, series->name, series->metric.count)
				    : xstrdup(series->name);
}
