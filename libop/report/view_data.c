// SPDX-License-Identifier: GPL-2.0-or-later
/* Data objects: which are slow, how large they are, and who touches them. */
#include <inttypes.h>

#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/report/accesses.h"

enum { DETAILS_IN_TEXT = 3, LINES_EACH = 4, CONTEXT_ROOM = 56 };

struct heap_figures {
	uint64_t allocations, bytes, live;
};

// A part of one object's accesses: those from one context, or to one field.
struct detail {
	struct detail_key {
		uint32_t data_object, context, location, field;
	} key;
	uint64_t samples, stores;
	uint64_t measures[MEASURES];
};

struct data_view {
	const struct view *view;
	const struct query *query;
	struct accesses accesses; // by data object
	struct tree contexts;
	struct intern details;
	VEC(struct ranked {
		uint64_t key;
		const struct detail *detail;
	}) ranked;		       // by data object, heaviest first
	VEC(struct heap_figures) heap; // by data object
	bool infers;
	uint64_t inferred;
	string_vec remarks;
};

static void add_detail(struct data_view *data, struct detail_key key, const struct entry *entry)
{
	struct detail *detail = intern_row(&data->details, intern_add(&data->details, &key));
	detail->samples += entry->count;
	detail->stores += entry->count * access_traits(&data->accesses.roles, entry).store;
	accesses_measure(&data->accesses, entry, detail->measures);
}

static void take_access(void *context, const struct entry *entry)
{
	struct data_view *data = context;
	const struct profile *profile = data->query->profile;
	uint32_t data_object = accesses_data_object(&data->accesses, entry),
		 field = entry_field(profile, entry);
	if (!data_object)
		return;
	const struct location *at = profile_location(
		profile,
		profile_frame_location(profile, profile_node(profile, entry->node)->frame));
	uint32_t line = profile_add(data->query->profile, TABLE_LOCATION,
				    &(struct location){.file = at->file, .line = at->line});
	add_detail(data,
		   (struct detail_key){data_object, tree_place(&data->contexts, 0, entry->node),
				       line, 0},
		   entry);
	if (field)
		add_detail(data, (struct detail_key){.data_object = data_object, .field = field},
			   entry);
	if (data->infers && entry->access.bits && entry->object && !entry->address)
		data->inferred += entry->weight;
}

static void take_allocation(void *context, const struct entry *entry)
{
	struct data_view *data = context;
	const struct profile *profile = data->query->profile;
	uint32_t data_object = data_object_of(data->query->data_objects, entry);
	const char *metric = profile_string(
		profile,
		profile_metric(profile, profile_shape(profile, entry->shape)->metric)->name);
	vec_extend(&data->heap, data_object + 1);
	struct heap_figures *figures = &data->heap.at[data_object];
	figures->allocations += entry->count;
	*(equal(metric, METRIC_ALLOCATED) ? &figures->bytes : &figures->live) += entry->weight;
}

static void gather(struct data_view *data)
{
	const struct query *query = data->query;
	accesses_sum(&data->accesses, query, GROUP_OBJECT);
	tree_open(&data->contexts, query,
		  (struct tree_options){.inlined = true, .fold_recursion = true});
	intern_init(&data->details, sizeof(struct detail), sizeof(struct detail_key));
	query_visit(query, take_access, data);
	query_visit_series(query, METRIC_HEAP, take_allocation, data);
	vec_extend(&data->heap, query->data_objects->table.count);
	for (uint32_t id = 1; id < data->details.count; id++) {
		const struct detail *detail = intern_row(&data->details, id);
		vec_push(&data->ranked, {~detail->measures[data->accesses.ranking], detail});
	}
	vec_sort_by_key(&data->ranked);
	vec_each (item, &data->ranked)
		item->key = map_key(item->detail->key.data_object, !item->detail->key.field);
	vec_sort_by_key(&data->ranked);
}

// An object's fields, or the contexts that touch it.
static const struct ranked *details_of(const struct data_view *data, uint32_t data_object,
				       bool contexts, size_t *count)
{
	size_t first = vec_count_up_to(&data->ranked, map_key(data_object, contexts) - 1);
	*count = vec_count_up_to(&data->ranked, map_key(data_object, contexts)) - first;
	return data->ranked.at + first;
}

static char *field_name(const struct data_view *data, const struct detail *detail)
{
	return concat(data_object_name(data->query->data_objects, detail->key.data_object),
		      profile_string(data->query->profile, detail->key.field), NULL);
}

// Whether stores add nothing to the shares that objects are ranked by.
static bool is_of_loads(const struct data_view *data)
{
	const struct accesses *accesses = &data->accesses;
	return accesses->ranking == MEASURE_LATENCY ||
	       (accesses->ranking == MEASURE_EVENT && accesses->roles.stores_apart);
}

static void write_origin(const struct data_view *data, uint32_t data_object)
{
	const struct view *view = data->view;
	struct data_objects *objects = data->query->data_objects;
	const struct heap_figures *heap = &data->heap.at[data_object];
	autovec name_vec context = {0};
	data_object_context(objects, data_object, &context);
	fprintf(view->out, "%-10s  %s", data_object_kind(objects, data_object),
		context.count ? "allocated at " : "");
	view_put(view, data_object == DATA_OBJECT_UNKNOWN ? "(in no object that is known)"
		       : data_object == DATA_OBJECT_UNRESOLVED
			       ? "(the address could not be worked out)"
			       : data_object_name(objects, data_object));
	if (context.count > 1 && !equal(context.at[--context.count], "main")) {
		fputs(", called from ", view->out);
		view_put_context(view, &context, CONTEXT_ROOM);
	}
	autofree char *size = text_from_size(
		heap->allocations ? heap->bytes : data_object_size(objects, data_object));
	if (heap->allocations)
		fprintf(view->out, "; %s in %" PRIu64 " allocation%s", size, heap->allocations,
			heap->allocations == 1 ? "" : "s");
	else if (data_object_size(objects, data_object))
		fprintf(view->out, "; %s", size);
	fputc('\n', view->out);
}

static void write_detail(const struct data_view *data, const struct detail *detail,
			 enum measure measure)
{
	const struct view *view = data->view;
	fprintf(view->out, "%17.1f%%  %s",
		accesses_percent(&data->accesses, detail->measures, measure),
		measure == data->accesses.ranking ? "" : "of stores, ");
	if (detail->key.field) {
		autofree char *name = field_name(data, detail);
		fputs("field ", view->out);
		view_put(view, name);
	} else {
		const struct location *at =
			profile_location(data->query->profile, detail->key.location);
		autofree char *line = label_line(data->query->labels, at->file, at->line);
		bool writes = measure == MEASURE_STORES ||
			      (detail->stores * 2 > detail->samples && !is_of_loads(data));
		const char *verb = !data->accesses.total.loads && !data->accesses.total.stores ? ""
				   : writes ? "written "
					    : "read ";
		autofree char *place = format_text("%s%s%s%sin ", verb, line ? "at " : "",
						   line ? line : "", line ? " " : "");
		autovec name_vec context = {0};
		tree_context(&data->contexts, detail->key.context, &context);
		view_put(view, place);
		view_put_context(view, &context, CONTEXT_ROOM);
	}
	fputc('\n', view->out);
}

static void write_hardware_figures(const struct data_view *data, const struct access_row *row)
{
	const struct accesses *accesses = &data->accesses;
	FILE *out = data->view->out;
	// A kind of access that was not sampled at all has no shares.
	bool has_loads = accesses->total.loads;
	fprintf(out, "%17.1f%%  of %s",
		accesses_percent(accesses, row->measures,
				 has_loads ? MEASURE_LOADS : MEASURE_STORES),
		has_loads ? "loads" : "stores");
	if (has_loads && accesses->total.stores)
		fprintf(out, ", %.1f%% of stores",
			accesses_percent(accesses, row->measures, MEASURE_STORES));
	if (row->timed && accesses->ranking != MEASURE_LATENCY)
		fprintf(out, ", %.1f%% of all latency",
			accesses_percent(accesses, row->measures, MEASURE_LATENCY));
	if (row->timed)
		fprintf(out, "; mean %.0f cycles", access_mean_latency(row));
	access_write_levels(data->view, row);
	fputc('\n', out);
}

// The context that stores most to the object, or NULL.
static const struct detail *main_writer(const struct data_view *data, uint32_t data_object)
{
	size_t count;
	const struct ranked *items = details_of(data, data_object, true, &count);
	const struct detail *most = NULL;
	for (size_t i = 0; i < count; i++)
		if (items[i].detail->measures[MEASURE_STORES] >
		    (most ? most->measures[MEASURE_STORES] : 0))
			most = items[i].detail;
	return most;
}

static void write_object(const struct data_view *data, const struct access_row *row)
{
	const struct accesses *accesses = &data->accesses;
	enum measure ranking = accesses->ranking;
	uint32_t data_object = row->key - 1;
	fprintf(data->view->out, "%6.1f%%  ", accesses_percent(accesses, row->measures, ranking));
	write_origin(data, data_object);
	if ((row->loads || row->stores) && !view_lacks_levels(data->query))
		write_hardware_figures(data, row);
	for (int contexts = 0; contexts < 2 && row->measures[ranking]; contexts++) {
		size_t count;
		const struct ranked *items = details_of(data, data_object, contexts, &count);
		for (size_t i = 0; i < MIN(count, DETAILS_IN_TEXT); i++) {
			const struct detail *detail = items[i].detail;
			bool plain_element =
				!contexts &&
				!strchr(profile_string(data->query->profile, detail->key.field),
					'.');
			if (!plain_element &&
			    (!i || detail->measures[ranking] >= (row->measures[ranking] + 9) / 10))
				write_detail(data, detail, ranking);
		}
	}
	// Whoever writes an object may be why it is slow to read.
	const struct detail *writer = main_writer(data, data_object);
	if (writer && is_of_loads(data))
		write_detail(data, writer, MEASURE_STORES);
}

// The event that shares are of.
static const char *whole_name(const struct data_view *data)
{
	enum measure ranking = data->accesses.ranking;
	return ranking == MEASURE_LATENCY  ? METRIC_LATENCY
	       : ranking == MEASURE_STORES ? "stores"
	       : data->query->shown.count  ? query_shown(data->query, 0)->name
					   : NULL;
}

static void list_remarks(struct data_view *data)
{
	string_vec *remarks = &data->remarks;
	const struct accesses *accesses = &data->accesses;
	const struct access_row *total = &accesses->total;
	if (!data->query->shown.count)
		return;
	const struct series *series = query_shown(data->query, 0);
	if ((series->metric.flags & METRIC_BYTES) && !series->is_sampled)
		strings_add(remarks, "Shares of %" PRIu64 " %s.", total->weight, series->name);
	else if (!equal(series->name, METRIC_ACCESSES) && accesses->ranking == MEASURE_EVENT)
		strings_add(remarks, "Shares of %s, from %" PRIu64 " samples with a data object.",
			    series->name, total->samples);
	else if (equal(view_memory_source(data->query), "exact"))
		strings_add(remarks, "Shares of all %" PRIu64 " loads and stores.", total->samples);
	else if (view_lacks_levels(data->query))
		strings_add(
			remarks,
			"Shares of the time spent at memory accesses, by the timer, from %" PRIu64
			" samples in user mode.",
			total->samples);
	else
		strings_add(remarks,
			    "Shares of %s, from %" PRIu64 " loads and %" PRIu64
			    " stores sampled in user mode.",
			    accesses->ranking == MEASURE_LATENCY ? "the cycles that loads waited"
			    : !total->loads			 ? "the stores"
			    : accesses->roles.stores_apart	 ? "the loads"
								 : "the memory accesses",
			    total->loads, total->stores);
	if (percent_of(data->inferred, total->weight) >= 1)
		strings_add(
			remarks,
			"For %.0f%% the address was overwritten, and the object is inferred from its array or the next node.",
			percent_of(data->inferred, total->weight));
}

static bool reaches(const struct data_view *data, const uint64_t measures[MEASURES])
{
	return accesses_largest_percent(&data->accesses, measures) >= data->view->threshold;
}

static void write_text(const struct data_view *data)
{
	const struct view *view = data->view;
	const struct accesses *accesses = &data->accesses;
	if (!view->no_header) {
		view_write_remarks(view, &data->remarks);
		view_write_notes(view);
		fputc('\n', view->out);
	}
	size_t shown = 0, most = view_rows(view, accesses->rows.count, LINES_EACH);
	vec_each (row, &accesses->rows) {
		// What is not known is always shown.
		if ((*row)->key - 1 > DATA_OBJECT_UNRESOLVED &&
		    (shown >= most || !reaches(data, (*row)->measures)))
			continue;
		write_object(data, *row);
		shown++;
	}
	view_write_omitted(view, shown, accesses->rows.count);
}

static void write_details(struct table *table, const struct data_view *data, uint32_t data_object,
			  bool contexts)
{
	size_t count;
	const struct ranked *items = details_of(data, data_object, contexts, &count);
	table_open_list(table, contexts ? "contexts" : "fields");
	for (size_t i = 0; table->json && i < count; i++) {
		const struct detail *detail = items[i].detail;
		if (i && !reaches(data, detail->measures))
			continue;
		const struct location *at =
			profile_location(data->query->profile, detail->key.location);
		autofree char *field = contexts ? NULL : field_name(data, detail);
		autovec name_vec context = {0};
		table_open_object(table, NULL);
		if (contexts) {
			tree_context(&data->contexts, detail->key.context, &context);
			table_texts(table, "context", context.at, context.count);
			table_text(table, "file",
				   at->file ? profile_string(data->query->profile, at->file)
					    : NULL);
			table_number(table, "line", at->line);
		} else {
			table_text(table, "field", field);
		}
		const struct accesses *accesses = &data->accesses;
		table_number(table, "samples", detail->samples);
		table_real(table, "percent",
			   accesses_percent(accesses, detail->measures, accesses->ranking));
		table_real(table, "load_percent",
			   accesses_percent(accesses, detail->measures, MEASURE_LOADS));
		table_real(table, "store_percent",
			   accesses_percent(accesses, detail->measures, MEASURE_STORES));
		table_close(table);
	}
	table_close(table);
}

static void write_row(struct table *table, const struct data_view *data,
		      const struct access_row *row)
{
	struct data_objects *objects = data->query->data_objects;
	uint32_t data_object = row->key - 1;
	const struct heap_figures *heap = &data->heap.at[data_object];
	autovec name_vec context = {0};
	data_object_context(objects, data_object, &context);
	table_open_object(table, NULL);
	table_text(table, "kind", data_object_kind(objects, data_object));
	if (context.count)
		table_texts(table, "object", context.at, context.count);
	else
		table_text(table, "object", data_object_name(objects, data_object));
	table_text(table, "name", data_object_name(objects, data_object));
	table_number(table, "weight", row->weight);
	access_write_fields(table, &data->accesses, row);
	// The selection may have left out a block's allocation, and then its size is not known.
	bool is_counted = context.count && (heap->allocations || heap->live);
	table_optional(table, "bytes", is_counted || data_object_size(objects, data_object),
		       is_counted ? heap->bytes : data_object_size(objects, data_object));
	table_optional(table, "allocations", is_counted, heap->allocations);
	table_optional(table, "live_bytes", is_counted, heap->live);

	write_details(table, data, data_object, false);
	write_details(table, data, data_object, true);
	table_close(table);
}

void view_data(const struct view *view, const struct query *query)
{
	struct data_view data = {
		.view = view, .query = query, .infers = equal(view_memory_source(query), "timer")};
	gather(&data);
	list_remarks(&data);
	if (view->format == FORMAT_TEXT) {
		write_text(&data);
	} else {
		struct table table;
		view_begin_table(view, query, "data", &table);
		table_strings(&table, "remarks", &data.remarks);
		table_text(&table, "source", view_memory_source(query));
		table_text(&table, "percent_of", whole_name(&data));
		table_number(&table, "samples", data.accesses.total.samples);
		table_real(&table, "inferred_percent",
			   percent_of(data.inferred, data.accesses.total.weight));
		table_open_rows(&table, "rows");
		vec_each (row, &data.accesses.rows)
			if (reaches(&data, (*row)->measures))
				write_row(&table, &data, *row);
		table_end_rows(&table, data.accesses.rows.count);
	}
	accesses_deinit(&data.accesses);
	tree_deinit(&data.contexts);
	intern_deinit(&data.details);
	vec_free(&data.ranked);
	vec_free(&data.heap);
	strings_free(&data.remarks);
}
