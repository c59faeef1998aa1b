// SPDX-License-Identifier: GPL-2.0-or-later
/* The block "profile": the samples, and as much of the profile's tables as they refer to. */
#include "libop/export/html.h"
#include "libop/export/html_samples.h"

// Stands for the calls between a node that is kept and a sampled function that is too light.
#define PRUNED_LABEL "[light calls]"

// What a node of the page's tree is called.
enum label_kind { LABEL_FUNCTION = 1, LABEL_PROCESS, LABEL_PRUNED };

struct label {
	uint32_t kind, id; // a function of the profile, or a root of the tree
};

struct page_node {
	uint32_t parent, label;
	uint32_t recursive;
};

struct writer {
	const struct samples *samples;
	const struct profile *profile;
	struct table table;
	struct intern labels, nodes;
	id_vec locations;   // those of the profile that the page has, from 1
	id_vec location_at; // the reverse
	double least_share;
	bool is_pruned;
};

static uint32_t label_add(struct writer *writer, enum label_kind kind, uint32_t id)
{
	return intern_add(&writer->labels, &(struct label){kind, id});
}

static uint32_t node_add(struct writer *writer, uint32_t parent, uint32_t label)
{
	return intern_add(&writer->nodes, (uint32_t[]){parent, label});
}

static uint32_t node_copy(struct writer *writer, uint32_t parent, uint32_t id)
{
	const struct tree *tree = &writer->samples->tree;
	uint32_t function = tree_function(tree, id);
	uint32_t copy = node_add(writer, parent,
				 function ? label_add(writer, LABEL_FUNCTION, function)
					  : label_add(writer, LABEL_PROCESS, id));
	((struct page_node *)intern_row(&writer->nodes, copy))->recursive |=
		tree_node(tree, id)->recursive;
	return copy;
}

static double *inclusive_shares(const struct samples *samples)
{
	const struct tree *tree = &samples->tree;
	double *shares = xcalloc(tree->nodes.count, sizeof(*shares));
	for (uint32_t id = 1; id < samples->places.count; id++) {
		const struct sample_place *place = intern_row(&samples->places, id);
		shares[place->node] += MAX(place->share, 0);
	}
	for (uint32_t id = tree->nodes.count - 1; id; id--)
		shares[tree_node(tree, id)->parent] += shares[id];
	return shares;
}

// Callers come before the locations that are inlined in them.
static uint32_t location_add(struct writer *writer, uint32_t id)
{
	autovec id_vec missing = {0};
	for (uint32_t at = id; at && !writer->location_at.at[at];
	     at = profile_location(writer->profile, at)->caller)
		vec_push(&missing, at);
	while (missing.count) {
		uint32_t at = missing.at[--missing.count];
		vec_push(&writer->locations, at);
		writer->location_at.at[at] = writer->locations.count;
	}
	return writer->location_at.at[id];
}

// A light context keeps its sampled function and line, so that their own amounts stay whole.
static void write_places(struct writer *writer, double threshold)
{
	const struct samples *samples = writer->samples;
	const struct tree *tree = &samples->tree;
	autofree double *shares = inclusive_shares(samples);
	writer->least_share = html_least_share(shares, tree->nodes.count, threshold);
	// By node of the tree: the nearest one that is kept, and that one's copy.
	autofree uint32_t *kept = xcalloc(tree->nodes.count, sizeof(*kept)),
			  *copies = xcalloc(tree->nodes.count, sizeof(*copies));
	for (uint32_t id = 1; id < tree->nodes.count; id++) {
		uint32_t parent = tree_node(tree, id)->parent;
		kept[id] = !parent || shares[id] >= writer->least_share ? id : kept[parent];
		copies[id] =
			kept[id] == id ? node_copy(writer, copies[parent], id) : copies[parent];
	}
	struct html_column nodes = {0}, locations = {0};
	for (uint32_t id = 1; id < samples->places.count; id++) {
		const struct sample_place *place = intern_row(&samples->places, id);
		uint32_t node = copies[place->node];
		if (kept[place->node] != place->node) {
			if (kept[place->node] != tree_node(tree, place->node)->parent) {
				node = node_add(writer, node, label_add(writer, LABEL_PRUNED, 0));
				writer->is_pruned = true;
			}
			node = node_copy(writer, node, place->node);
		}
		html_column_add(&nodes, node);
		html_column_add(&locations, location_add(writer, place->location));
	}
	html_column_write(&nodes, &writer->table, "place_node");
	html_column_write(&locations, &writer->table, "place_location");
}

static void write_nodes(struct writer *writer)
{
	struct html_column parents = {0}, labels = {0}, recursive = {0};
	for (uint32_t id = 0; id < writer->nodes.count; id++) {
		const struct page_node *node = intern_row(&writer->nodes, id);
		html_column_add(&parents, node->parent);
		html_column_add(&labels, node->label);
		html_column_add(&recursive, node->recursive);
	}
	html_column_write(&parents, &writer->table, "node_parent");
	html_column_write(&labels, &writer->table, "node_label");
	html_column_write(&recursive, &writer->table, "node_recursive");
	autofree char *least = format_text("%.2g", writer->least_share);
	table_text(&writer->table, "pruned_below_percent", writer->is_pruned ? least : NULL);
}

static void write_locations(struct writer *writer)
{
	struct html_column callers = {0}, labels = {0}, files = {0}, lines = {0};
	for (size_t i = 0; i <= writer->locations.count; i++) {
		const struct location *location =
			profile_location(writer->profile, i ? writer->locations.at[i - 1] : 0);
		html_column_add(&callers, writer->location_at.at[location->caller]);
		html_column_add(&labels,
				i ? label_add(writer, LABEL_FUNCTION, location->function) : 0);
		html_column_add(&files, location->file);
		html_column_add(&lines, location->line);
	}
	html_column_write(&callers, &writer->table, "location_caller");
	html_column_write(&labels, &writer->table, "location_label");
	html_column_write(&files, &writer->table, "location_file");
	html_column_write(&lines, &writer->table, "location_line");
}

static void write_function(struct writer *writer, uint32_t id)
{
	struct labels *labels = writer->samples->query->labels;
	struct table *table = &writer->table;
	const struct function *function = profile_function(writer->profile, id);
	enum image_kind kind = profile_image(writer->profile, function->image)->kind;
	table_text(table, "name", label_plain(labels, id));
	if (function->name && !equal(label_symbol(labels, id), label_plain(labels, id)))
		table_text(table, "symbol", label_symbol(labels, id));
	table_text(table, "image", label_image(labels, function->image));
	table_text(table, "kind",
		   kind == IMAGE_KERNEL			       ? "kernel"
		   : kind == IMAGE_CUT || kind == IMAGE_MARKER ? "marker"
							       : "user");
	if (function->inlined)
		table_flag(table, "inlined", true);
}

static void write_labels(struct writer *writer)
{
	struct table *table = &writer->table;
	table_open_rows(table, "labels");
	for (uint32_t id = 0; id < writer->labels.count; id++) {
		const struct label *label = intern_row(&writer->labels, id);
		table_open_object(table, NULL);
		if (label->kind == LABEL_FUNCTION) {
			write_function(writer, label->id);
		} else {
			table_text(table, "name",
				   label->kind == LABEL_PRUNED ? PRUNED_LABEL
				   : id ? tree_label(&writer->samples->tree, label->id)
					: "all");
			table_text(table, "kind", label->kind == LABEL_PRUNED ? "marker" : "root");
		}
		table_close(table);
	}
	table_close(table);
}

static void write_rows(struct writer *writer)
{
	const struct samples *samples = writer->samples;
	struct html_column shapes = {0}, threads = {0}, slices = {0}, places = {0};
	struct html_column counts = {0}, weights[1 + ENTRY_VALUES] = {0};
	for (uint32_t id = 1; id < samples->rows.count; id++) {
		const struct sample_row *row = intern_row(&samples->rows, id);
		html_column_add(&shapes, row->key.shape);
		html_column_add(&threads, row->key.thread - 1);
		html_column_add(&slices, row->key.slice);
		html_column_add(&places, row->key.place - 1);
		for (uint32_t slot = 0; slot < samples->slot_count; slot++) {
			bool is_used = samples->kinds[row->key.shape].slots >> slot & 1;
			html_column_add(&weights[slot], is_used ? row->amounts[slot].weight : 0);
		}
		html_column_add(&counts, row->amounts->samples);
	}
	html_column_write(&shapes, &writer->table, "row_shape");
	html_column_write(&threads, &writer->table, "row_thread");
	html_column_write(&slices, &writer->table, "row_slice");
	html_column_write(&places, &writer->table, "row_place");
	html_column_write(&counts, &writer->table, "row_samples");
	table_open_list(&writer->table, "row_weights");
	for (uint32_t slot = 0; slot < samples->slot_count; slot++)
		html_column_write(&weights[slot], &writer->table, NULL);
	table_close(&writer->table);
}

static void write_uses(struct writer *writer, uint32_t series)
{
	struct table *table = &writer->table;
	table_open_list(table, "uses");
	for (uint32_t shape = 1; shape < profile_count(writer->profile, TABLE_SHAPE); shape++) {
		const struct sample_kind *kind = &writer->samples->kinds[shape];
		vec_each (use, &kind->uses) {
			if (use->series != series)
				continue;
			table_open_object(table, NULL);
			table_number(table, "shape", shape);
			table_number(table, "slot", use->slot);
			table_number(table, "perspectives", kind->perspectives);
			table_flag(table, "timed", kind->is_timed);
			table_close(table);
		}
	}
	table_close(table);
}

const char *html_unit(const struct profile *profile, const struct series *series)
{
	if (!(series->metric.flags & METRIC_BYTES))
		return series->metric.flags & METRIC_NANOSECONDS ? "nanoseconds" : "events";
	bool is_heap = equal(series->name, METRIC_ALLOCATED) || equal(series->name, METRIC_LIVE);
	return !is_heap && profile_fact(profile, FACT_WASTE_SOURCE) ? "relative" : "bytes";
}

static void write_metrics(struct writer *writer)
{
	const struct query *query = writer->samples->query;
	struct table *table = &writer->table;
	table_open_rows(table, "metrics");
	for (uint32_t i = 0; i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		uint32_t flags = series->metric.flags;
		table_open_object(table, NULL);
		table_text(table, "name", series->name);
		table_number(table, "unit_mask",
			     query->options.merge_unit_masks ? 0 : series->metric.unit_mask);
		table_text(table, "description",
			   profile_string(writer->profile, series->metric.description));
		table_text(table, "unit", html_unit(writer->profile, series));
		table_flag(table, "primary", flags & METRIC_PRIMARY);
		table_flag(table, "sampled", !(flags & METRIC_UNSAMPLED));
		table_number(table, "weight", series->total.weight);
		write_uses(writer, i);
		table_close(table);
	}
	table_close(table);
}

static void write_threads(struct writer *writer)
{
	const struct profile *profile = writer->profile;
	struct table *table = &writer->table;
	table_number(table, "slices", writer->samples->slices);
	table_number(table, "slice_us", writer->samples->slice_us);
	table_open_rows(table, "threads");
	for (uint32_t id = 1; id < writer->samples->threads.count; id++) {
		const struct sample_thread *thread = intern_row(&writer->samples->threads, id);
		const struct task *task = profile_task(profile, thread->task);
		table_open_object(table, NULL);
		table_number(table, "tid", task->tid);
		table_text(table, "process", profile_string(profile, task->process_name));
		table_text(table, "name", profile_string(profile, task->thread_name));
		table_optional(table, "rank", task->rank, task->rank - 1);
		table_close(table);
	}
	table_close(table);
}

struct error *html_write_profile(const struct view *view, const struct query *query)
{
	cleanup(samples_deinit) struct samples samples;
	TRY(samples_gather(&samples, query));
	struct writer writer = {.samples = &samples, .profile = query->profile};
	intern_init(&writer.labels, sizeof(struct label), sizeof(struct label));
	intern_init(&writer.nodes, sizeof(struct page_node), offsetof(struct page_node, recursive));
	vec_extend(&writer.location_at, profile_count(query->profile, TABLE_LOCATION));
	struct html_block block;
	html_block_begin(&block);
	table_begin(&writer.table, block.out, true);
	write_metrics(&writer);
	write_threads(&writer);
	write_rows(&writer);
	write_places(&writer, view->threshold);
	write_nodes(&writer);
	write_locations(&writer);
	write_labels(&writer);
	html_write_sources(view, query->profile, &writer.locations, &writer.table);
	table_end(&writer.table);
	html_block_end(&block, "profile", view->out);
	intern_deinit(&writer.labels);
	intern_deinit(&writer.nodes);
	vec_free(&writer.locations);
	vec_free(&writer.location_at);
	return NULL;
}
