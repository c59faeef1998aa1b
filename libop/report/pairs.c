// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/pairs.h"

#include <inttypes.h>

#include "libop/base/sort.h"

enum { CONTEXT_ROOM = 64 };

void pairs_init(struct pairs *pairs, const struct view *view, const struct query *query)
{
	*pairs = (struct pairs){.view = view, .query = query};
	tree_open(&pairs->contexts, query, (struct tree_options){.inlined = true});
	intern_init(&pairs->table, sizeof(struct pair), sizeof(struct pair_key));
	vec_extend(&pairs->ends, profile_count(query->profile, TABLE_NODE));
}

void pairs_deinit(struct pairs *pairs)
{
	tree_deinit(&pairs->contexts);
	intern_deinit(&pairs->table);
	vec_free(&pairs->ends);
	map_free(&pairs->data_objects);
	vec_free(&pairs->ranked);
}

struct pair_end pairs_end(struct pairs *pairs, uint32_t node)
{
	struct profile *profile = pairs->query->profile;
	struct pair_end *end = &pairs->ends.at[node];
	if (!node || end->context)
		return *end;
	uint32_t frame = profile_node(profile, node)->frame;
	enum grouping grouping = pairs->view->grouping;
	end->context = grouping == GROUP_FUNCTION || grouping == GROUP_LINE
			       ? tree_place_alone(&pairs->contexts, frame)
			       : tree_place(&pairs->contexts, 0, node);
	if (grouping != GROUP_FUNCTION)
		end->place =
			grouping == GROUP_INSTRUCTION ? node : profile_frame_line(profile, frame);
	return *end;
}

void pairs_add(struct pairs *pairs, uint32_t kind, const struct entry *entry)
{
	const struct profile *profile = pairs->query->profile;
	struct pair_key key = {pairs_end(pairs, entry->earlier), pairs_end(pairs, entry->node),
			       kind, 0};
	uint32_t id = intern_add(&pairs->table, &key);
	struct pair *pair = intern_row(&pairs->table, id);
	amounts_add(&pair->amount, &(struct amount){entry->count, entry->weight}, 1);
	if (entry->weight >= pair->heaviest) {
		pair->heaviest = entry->weight;
		pair->earlier_frame = profile_node(profile, entry->earlier)->frame;
		pair->later_frame = profile_node(profile, entry->node)->frame;
	}
	if (entry->scope && entry->weight > pair->scope_weight) {
		pair->scope = entry->scope;
		pair->scope_weight = entry->weight;
	}
	uint32_t data_object =
		entry->object ? data_object_of(pairs->query->data_objects, entry) : 0;
	if (!data_object || !entry->weight)
		return;
	map_add(&pairs->data_objects, map_key(id, data_object), entry->weight);
	uint64_t weight = map_get(&pairs->data_objects, map_key(id, data_object));
	if (weight > pair->data_object_weight) {
		pair->data_object = data_object;
		pair->data_object_weight = weight;
	}
}

void pairs_rank(struct pairs *pairs)
{
	for (uint32_t id = 1; id < pairs->table.count; id++) {
		const struct pair *pair = intern_row(&pairs->table, id);
		vec_push(&pairs->ranked, {~pair->amount.weight, pair});
	}
	vec_sort_by_key(&pairs->ranked);
}

char *frame_place(const struct query *query, uint32_t frame)
{
	const struct profile *profile = query->profile;
	const struct location *at =
		profile_location(profile, profile_frame_location(profile, frame));
	char *line = label_line(query->labels, at->file, at->line);
	return line ? line
		    : format_text("%s+0x%" PRIx64,
				  label_image(query->labels, profile_frame(profile, frame)->image),
				  profile_frame(profile, frame)->address);
}

static void write_end(const struct pairs *pairs, const char *title, struct pair_end end,
		      uint32_t frame)
{
	const struct view *view = pairs->view;
	autovec name_vec context = {0};
	autofree char *place = frame_place(pairs->query, frame);
	tree_context(&pairs->contexts, end.context, &context);
	fprintf(view->out, "%9s%-9s", "", title);
	if (view->grouping == GROUP_INSTRUCTION)
		fprintf(view->out, "0x%" PRIx64 " ",
			profile_frame(pairs->query->profile, frame)->address);
	view_put(view, place);
	fputs(" in ", view->out);
	view_put_context(view, &context, CONTEXT_ROOM);
	fputc('\n', view->out);
}

void pairs_write_ends(const struct pairs *pairs, const struct pair *pair, const char *earlier,
		      const char *later, const char *without_earlier)
{
	const struct pair_key *key = &pair->key;
	bool is_same = memcmp(&key->earlier, &key->later, sizeof(key->later)) == 0;
	write_end(pairs, later, key->later, pair->later_frame);
	const struct profile *profile = pairs->query->profile;
	if (profile_image(profile, profile_frame(profile, pair->earlier_frame)->image)->kind ==
	    IMAGE_CUT)
		fprintf(pairs->view->out, "%9s%-9smany, each too light to keep\n", "", earlier);
	else if (key->earlier.context && !is_same)
		write_end(pairs, earlier, key->earlier, pair->earlier_frame);
	else
		fprintf(pairs->view->out, "%9s%-9s%s\n", "", earlier,
			is_same ? "the same" : without_earlier);
}

void pairs_table_end(const struct pairs *pairs, struct table *table, const char *name,
		     struct pair_end end, uint32_t frame)
{
	const struct profile *profile = pairs->query->profile;
	const struct location *at =
		profile_location(profile, profile_frame_location(profile, frame));
	autovec name_vec context = {0};
	autofree char *file = concat(name, "_file", NULL), *line = concat(name, "_line", NULL),
		      *address = concat(name, "_address", NULL);
	if (end.context)
		tree_context(&pairs->contexts, end.context, &context);
	table_texts(table, name, context.at, context.count);
	table_text(table, file, at->file ? profile_string(profile, at->file) : NULL);
	table_optional(table, line, at->line, at->line);
	if (frame)
		table_address(table, address, profile_frame(profile, frame)->address);
	else
		table_text(table, address, NULL);
}
