// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/tree.h"

#include "libop/base/map.h"
#include "libop/base/sort.h"

struct tree_builder {
	struct tree *tree;
	struct tree_options options;
	id_vec canonical; // by function: the one whose nodes it shares, or 0 if not worked out yet
	struct strtab names;
	id_vec named; // by id in `names`: the first function of that name
	struct seen {
		uint32_t root, node;
	} * seen; // by node of the profile
	id_vec path, functions;
	id_vec frames; // where each one's list begins in `functions`, plus 1
};

static void tree_init(struct tree *tree, const struct query *query, size_t width)
{
	*tree = (struct tree){.query = query, .width = width};
	intern_init(&tree->nodes, sizeof(struct tree_node) + 2 * width * sizeof(struct amount),
		    2 * sizeof(uint32_t));
}

void tree_deinit(struct tree *tree)
{
	struct tree_builder *builder = tree->builder;
	if (builder) {
		free(builder->seen);
		vec_free(&builder->canonical);
		vec_free(&builder->named);
		vec_free(&builder->path);
		vec_free(&builder->frames);
		vec_free(&builder->functions);
		strtab_deinit(&builder->names);
	}
	free(builder);
	intern_deinit(&tree->nodes);
	vec_free(&tree->order);
}

static uint32_t tree_child(struct tree *tree, uint32_t parent, uint32_t label)
{
	uint32_t id = intern_add_under(&tree->nodes, &tree_node(tree, parent)->first_child,
				       (uint32_t[]){parent, label});
	tree_node(tree, id)->depth = parent ? tree_node(tree, parent)->depth + 1 : 0;
	return id;
}

// The function whose nodes a copy goes in. Without inlined frames, each symbol has its own.
static uint32_t canonical_function(struct tree_builder *builder, uint32_t id)
{
	uint32_t *canonical = &builder->canonical.at[id];
	if (*canonical)
		return *canonical;
	const struct query *query = builder->tree->query;
	const struct function *function = profile_function(query->profile, id);
	if (!builder->options.inlined &&
	    profile_image(query->profile, function->image)->kind != IMAGE_CUT)
		return *canonical = id;
	if (!builder->options.by_name)
		return *canonical = labels_canonical(query->labels, id);
	uint32_t name = strtab_add(&builder->names, label_plain(query->labels, id));
	vec_extend(&builder->named, name + 1);
	if (!builder->named.at[name])
		builder->named.at[name] = labels_canonical(query->labels, id);
	return *canonical = builder->named.at[name];
}

// The copies of functions that a frame is in, outermost first and ending in 0.
static const uint32_t *functions_of(struct tree_builder *builder, uint32_t frame)
{
	const struct profile *profile = builder->tree->query->profile;
	id_vec *functions = &builder->functions;
	uint32_t *start = &builder->frames.at[frame];
	if (*start)
		return functions->at + *start - 1;
	*start = functions->count + 1;
	for (uint32_t id = profile_frame_location(profile, frame); id;
	     id = profile_location(profile, id)->caller)
		if (builder->options.inlined || !profile_location(profile, id)->caller)
			vec_push(functions, profile_location(profile, id)->function);
	for (size_t low = *start - 1, high = functions->count; low + 1 < high; low++, high--) {
		uint32_t inner = functions->at[low];
		functions->at[low] = functions->at[high - 1];
		functions->at[high - 1] = inner;
	}
	vec_push(functions, 0);
	return functions->at + *start - 1;
}

// `caller` is the copy that this one is inlined in, if any.
static uint32_t add_call(struct tree_builder *builder, uint32_t parent, uint32_t caller,
			 uint32_t copy)
{
	struct tree *tree = builder->tree;
	const struct function *row = profile_function(tree->query->profile, copy);
	uint32_t function = canonical_function(builder, copy);
	if (builder->options.inlined && function == tree_function(tree, parent)) {
		if (labels_continues(tree->query->labels, caller ?: function, copy))
			return parent;
		if (builder->options.fold_recursion) {
			tree_node(tree, parent)->recursive |= row->name && !row->inlined;
			return parent;
		}
	}
	uint32_t id = tree_child(tree, parent, function);
	tree_node(tree, id)->called |= !row->inlined;
	return id;
}

static uint32_t add_frame(struct tree_builder *builder, uint32_t parent, uint32_t frame)
{
	uint32_t caller = 0;
	for (const uint32_t *copy = functions_of(builder, frame); *copy; caller = *copy++)
		parent = add_call(builder, parent, caller, *copy);
	return parent;
}

static uint32_t add_context(struct tree_builder *builder, uint32_t root, uint32_t node)
{
	const struct profile *profile = builder->tree->query->profile;
	builder->path.count = 0;
	for (; node && builder->seen[node].root != root; node = profile_node(profile, node)->parent)
		vec_push(&builder->path, node);
	uint32_t at = node ? builder->seen[node].node : root;
	while (builder->path.count) {
		node = builder->path.at[--builder->path.count];
		at = add_frame(builder, at, profile_node(profile, node)->frame);
		builder->seen[node] = (struct seen){root, at};
	}
	return at;
}

uint32_t tree_root_label(const struct query *query, uint32_t process_name, uint32_t group)
{
	if (query->options.axis == AXIS_NONE)
		return process_name;
	autofree char *tag = query_group_label(query, group);
	autofree char *label = concat(profile_string(query->profile, process_name), " ", tag, NULL);
	return strtab_add(&query->profile->strings, label);
}

static uint32_t root_label(const struct tree_builder *builder, struct map *known,
			   const struct cell *cell)
{
	const struct query *query = builder->tree->query;
	if (builder->options.by_application)
		return cell->key.application;

	uint64_t key = map_key(cell->key.process_name, cell->key.of.group);
	if (!map_get(known, key))
		map_put(known, key,
			tree_root_label(query, cell->key.process_name, cell->key.of.group) + 1);
	return map_get(known, key) - 1;
}

double tree_percent(const struct tree *tree, uint32_t id)
{
	const struct amount *amounts =
		tree->inverted ? tree_self(tree, id) : tree_node(tree, id)->amounts;
	double most = 0;
	for (size_t i = 0; i < tree->width; i++)
		most = MAX(most,
			   percent_of(amounts[i].weight, tree_node(tree, 0)->amounts[i].weight));
	return most;
}

uint64_t tree_weight(const struct tree *tree, uint32_t id)
{
	if (tree->width > 1)
		return percent_key(tree_percent(tree, id));
	return tree->inverted ? tree_self(tree, id)->weight : tree_node(tree, id)->amounts->weight;
}

struct keyed {
	uint64_t key;
	uint32_t id, unused;
};

void nodes_in_order(const struct intern *nodes,
		    uint64_t (*weight)(const void *context, uint32_t id), const void *context,
		    id_vec *order)
{
	size_t count = nodes->count;
	autofree uint32_t *first_child = xcalloc(count, sizeof(uint32_t)),
			  *next = xcalloc(count, sizeof(uint32_t));
	// Most are only children, which need no sorting.
	autofree uint8_t *children = xcalloc(count, 1);
	for (uint32_t id = 1; id < count; id++) {
		const uint32_t *parent = intern_row(nodes, id);
		children[*parent] += children[*parent] < 2;
		first_child[*parent] = children[*parent] < 2 ? id : 0;
	}
	autovec VEC(struct keyed) lightest = {0};
	for (uint32_t id = count - 1; id; id--)
		if (children[*(const uint32_t *)intern_row(nodes, id)] > 1)
			vec_push(&lightest, {.key = weight(context, id), .id = id});
	vec_sort_by_key(&lightest);
	vec_reserve(order, count);
	vec_each (item, &lightest) {
		const uint32_t *parent = intern_row(nodes, item->id);
		next[item->id] = first_child[*parent];
		first_child[*parent] = item->id;
	}
	for (uint32_t id = first_child[0]; id;) {
		vec_push(order, id);
		if (first_child[id]) {
			id = first_child[id];
			continue;
		}
		while (id && !next[id])
			id = *(const uint32_t *)intern_row(nodes, id);
		id = next[id];
	}
}

static uint64_t weight_in_tree(const void *tree, uint32_t id)
{
	return tree_weight(tree, id);
}

static void find_order(struct tree *tree)
{
	nodes_in_order(&tree->nodes, weight_in_tree, tree, &tree->order);
}

void tree_open(struct tree *tree, const struct query *query, struct tree_options options)
{
	tree_init(tree, query,
		  MAX(options.by_application ? query->columns.count : query->shown.count, 1));
	struct tree_builder *builder = tree->builder = xmalloc(sizeof(*builder));
	*builder = (struct tree_builder){.tree = tree, .options = options};
	builder->seen = xcalloc(profile_count(query->profile, TABLE_NODE), sizeof(*builder->seen));
	vec_extend(&builder->canonical, profile_count(query->profile, TABLE_FUNCTION));
	vec_extend(&builder->frames, profile_count(query->profile, TABLE_FRAME));
	strtab_init(&builder->names);
}

uint32_t tree_place_alone(struct tree *tree, uint32_t frame)
{
	const struct profile *profile = tree->query->profile;
	uint32_t function =
		tree->builder->options.inlined
			? profile_location(profile, profile_frame_location(profile, frame))
				  ->function
			: profile_frame_function(profile, frame);
	return add_call(tree->builder, tree_place(tree, 0, 0), 0, function);
}

uint32_t tree_place(struct tree *tree, uint32_t process_name, uint32_t node)
{
	return add_context(tree->builder, tree_child(tree, 0, process_name + 1), node);
}

void tree_context(const struct tree *tree, uint32_t id, name_vec *names)
{
	size_t count = tree_node(tree, id)->depth + tree->inverted;
	vec_extend(names, count);
	names->count = count;
	for (size_t i = 0; i < count; i++, id = tree_node(tree, id)->parent)
		names->at[tree->inverted ? i : count - 1 - i] = tree_label(tree, id);
}

void tree_build(struct tree *tree, const struct query *query, struct tree_options options)
{
	tree_open(tree, query, options);
	// Root by root, so that each context is translated once for each.
	autovec VEC(struct keyed) cells = {0};
	cleanup(map_free) struct map roots = {0};
	for (uint32_t id = 1; id < query->cells.count; id++)
		vec_push(&cells, {.key = root_label(tree->builder, &roots, query_cell(query, id)),
				  .id = id});
	vec_sort_by_key(&cells);
	vec_each (item, &cells) {
		const struct cell *cell = query_cell(query, item->id);
		uint32_t leaf = tree_place(tree, item->key, cell->key.node);
		amounts_add(tree_self(tree, leaf) +
				    (options.by_application ? cell->column : cell->key.of.series),
			    &cell->amount, 1);
	}
	for (uint32_t id = tree->nodes.count - 1; id; id--) {
		struct tree_node *node = tree_node(tree, id);
		amounts_add(node->amounts, tree_self(tree, id), tree->width);
		amounts_add(tree_node(tree, node->parent)->amounts, node->amounts, tree->width);
	}
	find_order(tree);
}

void tree_outermost(const struct tree *tree, const uint32_t *key_of_node, size_t keys,
		    id_vec *nodes)
{
	autofree uint32_t *open = xcalloc(keys, sizeof(*open));
	autovec id_vec path = {0};
	vec_each (id, &tree->order) {
		while (path.count > tree_node(tree, *id)->depth)
			open[path.at[--path.count]]--;
		uint32_t key = key_of_node[*id];
		vec_push(&path, key);
		if (!open[key]++ && key)
			vec_push(nodes, *id);
	}
}

static void add_inverted_roots(struct tree *tree, const struct tree *from)
{
	autofree uint32_t *functions = xcalloc(from->nodes.count, sizeof(*functions));
	for (uint32_t id = 1; id < from->nodes.count; id++)
		functions[id] = tree_function(from, id);
	autovec id_vec outermost = {0};
	tree_outermost(from, functions, profile_count(from->query->profile, TABLE_FUNCTION),
		       &outermost);
	vec_each (id, &outermost) {
		struct tree_node *root = tree_node(tree, tree_child(tree, 0, functions[*id]));
		root->called |= tree_node(from, *id)->called;
		amounts_add(root->amounts, tree_node(from, *id)->amounts, tree->width);
	}
	amounts_add(tree_node(tree, 0)->amounts, tree_node(from, 0)->amounts, tree->width);
}

void tree_invert(struct tree *tree, const struct tree *from, double least_percent)
{
	tree_init(tree, from->query, from->width);
	tree->inverted = true;
	add_inverted_roots(tree, from);
	// Each sampled node climbs one caller in each round.
	autovec VEC(struct climber { uint32_t sampled, from, to; }) climbers = {0};
	for (uint32_t id = 1; id < from->nodes.count; id++)
		for (size_t i = 0; i < from->width && tree_function(from, id); i++)
			if (tree_self(from, id)[i].weight) {
				vec_push(&climbers, {id, id, 0});
				break;
			}

	while (climbers.count) {
		vec_each (climber, &climbers) {
			const struct tree_node *source = tree_node(from, climber->from);
			climber->to = tree_child(tree, climber->to, source->label);
			climber->from = source->parent;
			struct tree_node *node = tree_node(tree, climber->to);
			node->recursive |= source->recursive;
			node->called |= source->called;
			amounts_add(tree_self(tree, climber->to), tree_self(from, climber->sampled),
				    tree->width);
			if (node->parent)
				amounts_add(node->amounts, tree_self(from, climber->sampled),
					    tree->width);
		}
		size_t kept = 0;
		vec_each (climber, &climbers)
			if (tree_function(from, climber->from) &&
			    tree_percent(tree, climber->to) >= least_percent)
				climbers.at[kept++] = *climber;
		climbers.count = kept;
	}
	find_order(tree);
}

const char *tree_label(const struct tree *tree, uint32_t id)
{
	uint32_t function = tree_function(tree, id);
	return function ? label_function(tree->query->labels, function,
					 tree->inverted ? LABEL_GLOBAL : LABEL_PLAIN)
			: profile_string(tree->query->profile, tree_node(tree, id)->label - 1);
}
