// SPDX-License-Identifier: GPL-2.0-or-later
/* The block "profile": the samples, and as much of the profile's tables as they refer to. */
#include "libop/export/html.h"
#include "libop/export/html_samples.h"

// Stands for the calls between a node that is kept and a sampled function in a pruned context.
#define PRUNED_LABEL "[pruned]"

// What nodes of the page's tree are called: after a function, or else by a text.
struct label {
	uint32_t function;
	bool is_called; // somewhere the function is not inlined
	const char *text;
};

enum { LABEL_ALL, LABEL_PRUNED };
enum { NODE_RECURSIVE = 1, NODE_INLINED = 2 };

struct writer {
	struct samples *samples;
	const struct profile *profile;
	struct table table;
	VEC(struct label) labels;
	id_vec label_at; // by function of the profile
	struct html_column parents, node_labels, flags;
	uint32_t node_count;
	struct map stand_ins; // by parent and label: the nodes that stand for pruned contexts
	id_vec locations;     // those of the profile that the page has, from 1
	id_vec location_at;   // the reverse
};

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

// The calls on sampled stacks have no weight, but they let the page open a caller's source.
static void add_call_sites(struct writer *writer)
{
	const struct profile *profile = writer->profile;
	autofree bool *is_caller = xcalloc(profile_count(profile, TABLE_NODE), sizeof(*is_caller));
	for (uint32_t id = profile_count(profile, TABLE_NODE) - 1; id; id--) {
		const struct node *node = profile_node(profile, id);
		if (!is_caller[id] && !writer->samples->placed[id].place)
			continue;
		is_caller[node->parent] = true;
		uint32_t location = profile_frame_location(profile, node->frame);
		if (!writer->location_at.at[location] && profile_location(profile, location)->file)
			location_add(writer, location);
	}
}

static uint32_t function_label(struct writer *writer, uint32_t copy)
{
	uint32_t function = labels_canonical(writer->samples->query->labels, copy);
	if (!writer->label_at.at[function]) {
		writer->label_at.at[function] = writer->labels.count;
		vec_push(&writer->labels, {.function = function});
	}
	return writer->label_at.at[function];
}

static uint32_t node_add(struct writer *writer, uint32_t parent, uint32_t label, unsigned flags)
{
	html_column_add(&writer->parents, parent);
	html_column_add(&writer->node_labels, label);
	html_column_add(&writer->flags, flags);
	return writer->node_count++;
}

static uint32_t stand_in(struct writer *writer, uint32_t parent, uint32_t label)
{
	uint64_t key = map_key(parent, label);
	if (!map_get(&writer->stand_ins, key))
		map_put(&writer->stand_ins, key, node_add(writer, parent, label, 0));
	return map_get(&writer->stand_ins, key);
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

/*
 * Writes the tree, and the node and line of each place. A pruned context becomes what is kept of
 * it, then PRUNED_LABEL, then its sampled function. So every node that is kept has its true
 * amounts, and every function and line its true self amount.
 */
static void write_tree(struct writer *writer, const struct view *view)
{
	const struct samples *samples = writer->samples;
	const struct tree *tree = &samples->tree;
	autofree double *shares = inclusive_shares(samples);
	double least = html_least_share(view, shares, tree->nodes.count);
	// By node of the tree: its copy, or if it is pruned that of its nearest kept ancestor.
	autofree uint32_t *copies = xcalloc(tree->nodes.count, sizeof(*copies));
	node_add(writer, 0, LABEL_ALL, 0);
	for (uint32_t id = 1; id < tree->nodes.count; id++) {
		const struct tree_node *node = tree_node(tree, id);
		if (!node->parent)
			vec_push(&writer->labels, {.text = tree_label(tree, id)});
		uint32_t label = node->parent ? function_label(writer, tree_function(tree, id))
					      : writer->labels.count - 1;
		writer->labels.at[label].is_called |= !tree_is_inlined(tree, id);
		copies[id] = copies[node->parent];
		if (!node->parent || shares[id] >= least)
			copies[id] = node_add(writer, copies[id], label,
					      node->recursive * NODE_RECURSIVE |
						      tree_is_inlined(tree, id) * NODE_INLINED);
	}
	struct html_column nodes = {0}, locations = {0};
	for (uint32_t id = 1; id < samples->places.count; id++) {
		const struct sample_place *place = intern_row(&samples->places, id);
		uint32_t node = copies[place->node];
		if (node == copies[tree_node(tree, place->node)->parent])
			node = stand_in(writer, stand_in(writer, node, LABEL_PRUNED),
					function_label(writer, tree_function(tree, place->node)));
		html_column_add(&nodes, node);
		html_column_add(&locations, location_add(writer, place->location));
	}
	html_column_write(&nodes, &writer->table, "place_node");
	html_column_write(&locations, &writer->table, "place_location");
	html_column_write(&writer->parents, &writer->table, "node_parent");
	html_column_write(&writer->node_labels, &writer->table, "node_label");
	html_column_write(&writer->flags, &writer->table, "node_flags");
	html_write_pruning(&writer->table, writer->stand_ins.count, least);
}

// The page cannot sum a function's total from a pruned tree, so it is given each metric's totals.
static void write_totals(struct writer *writer)
{
	table_open_list(&writer->table, "label_totals");
	for (uint32_t i = 0; writer->stand_ins.count && i < writer->samples->query->shown.count;
	     i++) {
		autofree int64_t *totals = samples_function_totals(writer->samples, i);
		struct html_column column = {0};
		vec_each (label, &writer->labels)
			html_column_add(&column, totals[label->function]);
		html_column_write(&column, &writer->table, NULL);
	}
	table_close(&writer->table);
}

static void write_locations(struct writer *writer)
{
	struct html_column callers = {0}, labels = {0}, files = {0}, lines = {0};
	for (size_t i = 0; i <= writer->locations.count; i++) {
		const struct location *location =
			profile_location(writer->profile, i ? writer->locations.at[i - 1] : 0);
		html_column_add(&callers, writer->location_at.at[location->caller]);
		html_column_add(&labels, i ? function_label(writer, location->function) : 0);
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
	const char *global = label_function(labels, id, LABEL_GLOBAL);
	if (!equal(global, label_plain(labels, id)))
		table_text(table, "global_name", global);
	if (function->name && !equal(label_symbol(labels, id), label_plain(labels, id)))
		table_text(table, "symbol", label_symbol(labels, id));
	table_text(table, "image", label_image(labels, function->image));
	table_text(table, "kind",
		   kind == IMAGE_KERNEL			       ? "kernel"
		   : kind == IMAGE_CUT || kind == IMAGE_MARKER ? "marker"
							       : "user");
}

static void write_labels(struct writer *writer)
{
	struct table *table = &writer->table;
	table_open_rows(table, "labels");
	vec_each (label, &writer->labels) {
		table_open_object(table, NULL);
		if (label->text) {
			table_text(table, "name", label->text);
			table_text(table, "kind", "root");
		} else {
			write_function(writer, label->function);
			if (!label->is_called)
				table_flag(table, "inlined", true);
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

static void write_metrics(struct writer *writer)
{
	const struct query *query = writer->samples->query;
	struct table *table = &writer->table;
	table_open_rows(table, "metrics");
	for (uint32_t i = 0; i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		table_open_object(table, NULL);
		html_write_series(table, series);
		table_number(table, "unit_mask",
			     query->options.merge_unit_masks ? 0 : series->metric.unit_mask);
		table_text(table, "description",
			   profile_string(writer->profile, series->metric.description));
		table_flag(table, "primary", series->metric.flags & METRIC_PRIMARY);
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
	vec_push(&writer.labels, {.text = "all"});
	vec_push(&writer.labels, {.text = PRUNED_LABEL});
	vec_extend(&writer.label_at, profile_count(query->profile, TABLE_FUNCTION));
	vec_extend(&writer.location_at, profile_count(query->profile, TABLE_LOCATION));
	struct html_block block;
	html_block_begin(&block);
	table_begin(&writer.table, block.out, true);
	write_metrics(&writer);
	write_threads(&writer);
	write_rows(&writer);
	write_tree(&writer, view);
	add_call_sites(&writer);
	write_locations(&writer);
	write_labels(&writer);
	write_totals(&writer);
	html_write_sources(view, query->profile, &writer.locations, &writer.table);
	table_end(&writer.table);
	html_block_end(&block, "profile", view->out);
	vec_free(&writer.labels);
	vec_free(&writer.label_at);
	map_free(&writer.stand_ins);
	vec_free(&writer.locations);
	vec_free(&writer.location_at);
	return NULL;
}
