// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/summary.h"

#include "libop/trace/store.h"

enum { KEPT_SLOTS = 1 << 13, KEPT_ITEMS = 1 << 13 };

// In a weight: the slot is the root of a thread, or leads to one, and is kept however light.
#define HAS_ROOT (UINT64_C(1) << 63)

struct function_row {
	struct coarse_key key;
	const struct block *block;
	uint64_t own[COSTS], folded[COSTS]; // its own code; and that of its light callees
};

struct kept_slot {
	const struct slot *slot;
	struct slot_counts counts;
};

struct summary {
	struct oplens_stream *stream;
	VEC(struct kept_slot) slots;
	VEC(struct fold_row) folds;
	struct intern functions;
	VEC(struct { uint32_t owner, row; }) flat_rows; // by block: the last that it was given
	struct unsettled unsettled;			// in the end, with the kept items
	struct intern light_items;			// their contexts are rows of `functions`
};

// What is known of each slot while the summary is made.
struct tree {
	struct slot_counts *counts;
	uint64_t *weights; // with those of all that it calls
	uint32_t *links; // its caller's slot; then, if it is light, the row that it is folded into
	uint64_t least;	 // the weight of a kept one
};

static uint32_t function_row(struct summary *summary, const struct block *block,
			     oplens_context caller, uint32_t owner)
{
	struct coarse_key key = coarse_key(block, caller, owner);
	uint32_t id = intern_add(&summary->functions, &key);
	((struct function_row *)intern_row(&summary->functions, id))->block = block;
	return id;
}

// The row of a slot's function without its callers.
static uint32_t flat_row(struct summary *summary, const struct slot *slot)
{
	const struct oplens_stream *stream = summary->stream;
	__auto_type last = &summary->flat_rows.at[slot->block];
	uint32_t owner = slot->owner | 1;
	if (last->owner != owner) {
		last->owner = owner;
		last->row = function_row(summary, stream->blocks.all.at[slot->block],
					 stream->threads.at[owner >> 1]->stack.short_root, owner);
	}
	return last->row;
}

static struct function_row *row_at(const struct summary *summary, uint32_t id)
{
	return intern_row(&summary->functions, id);
}

static uint32_t slot_index(const struct cct *cct, oplens_context context)
{
	return cct_slot(cct, context) - cct->slots.at;
}

static void list_folds(struct summary *summary)
{
	const struct oplens_stream *stream = summary->stream;
	for (uint32_t id = 1; id < stream->folds.count; id++)
		vec_push(&summary->folds, *(struct fold_row *)intern_row(&stream->folds, id));
	struct fold_row open = {.fold = stream->fold};
	for (enum cost cost = 0; cost < COSTS; cost++)
		open.costs[cost] = stream->costs[cost] - stream->fold_start[cost];
	if (open.fold)
		vec_push(&summary->folds, open);
}

// A caller's slot is always older than its callee's, and so at least as heavy once this is done.
static void weigh(const struct summary *summary, struct tree *tree)
{
	const struct oplens_stream *stream = summary->stream;
	const struct cct *cct = &stream->cct;
	vec_each (fold, &summary->folds)
		tree->weights[slot_index(cct, fold->fold >> 32)] +=
			fold->costs[COST_INSTRUCTIONS] + 1;
	size_t by_magnitude[WEIGHT_MAGNITUDES] = {0};
	for (size_t i = cct->slots.count; i--;) {
		const struct slot *slot = &cct->slots.at[i];
		uint64_t runs = tree->counts[i].runs, weight = tree->weights[i];
		if (runs) // the next slot's base shows how many instructions it has
			weight += runs * ((i + 1 < cct->slots.count ? slot[1].base : cct->handles) -
					  slot->base);
		if (!weight)
			continue;
		tree->weights[i] = weight |= slot->block < FIRST_CODE_BLOCK ? HAS_ROOT : 0;
		by_magnitude[weight_magnitude(weight)]++;
		if (!slot->caller)
			continue;
		uint64_t *above = &tree->weights[tree->links[i] = slot_index(cct, slot->caller)];
		*above = (*above + (weight & ~HAS_ROOT)) | (weight & HAS_ROOT);
	}
	unsigned least = least_heavy_magnitude(by_magnitude, KEPT_SLOTS);
	tree->least = UINT64_C(1) << (MIN(MAX(least, 1), 64) - 1);
}

static void add_light_slot(struct summary *summary, struct tree *tree, size_t index)
{
	const struct slot *slot = &summary->stream->cct.slots.at[index];
	const struct block *block = summary->stream->blocks.all.at[slot->block];
	uint32_t caller = tree->links[index];
	bool is_first = tree->weights[caller] >= tree->least;
	uint32_t row = tree->links[index] =
		is_first ? function_row(summary, block, slot->caller, slot->owner)
			 : tree->links[caller];
	uint32_t own = is_first ? row : flat_row(summary, slot);
	add_slot_costs(row_at(summary, own)->own, block, tree->counts[index]);
	if (!is_first && !(slot->owner & 1))
		add_slot_costs(row_at(summary, row)->folded, block, tree->counts[index]);
}

static void summarize_tree(struct summary *summary)
{
	const struct cct *cct = &summary->stream->cct;
	struct tree tree = {.counts = store_count_slots(cct),
			    .weights = alloc_large_zeros(cct->slots.count, sizeof(*tree.weights)),
			    .links = alloc_large_zeros(cct->slots.count, sizeof(*tree.links))};
	list_folds(summary);
	weigh(summary, &tree);
	for (size_t i = 0; i < cct->slots.count; i++) {
		if (tree.weights[i] && tree.weights[i] < tree.least)
			add_light_slot(summary, &tree, i);
		else if (tree.counts[i].runs)
			vec_push(&summary->slots, {&cct->slots.at[i], tree.counts[i]});
	}
	size_t kept = 0;
	vec_each (fold, &summary->folds) {
		uint32_t caller = slot_index(cct, fold->fold >> 32);
		if (tree.weights[caller] >= tree.least)
			summary->folds.at[kept++] = *fold;
		else
			for (enum cost cost = 0; cost < COSTS; cost++)
				row_at(summary, tree.links[caller])->folded[cost] +=
					fold->costs[cost];
	}
	summary->folds.count = kept;
	free(tree.counts);
	free(tree.weights);
	free(tree.links);
}

// A context that is a root stands for itself.
static uint32_t row_of_context(struct summary *summary, oplens_context context)
{
	if (!context)
		return 0;
	const struct slot *slot = cct_slot(&summary->stream->cct, context);
	return slot->block < FIRST_CODE_BLOCK
		       ? function_row(summary, summary->stream->blocks.all.at[slot->block], context,
				      slot->owner)
		       : flat_row(summary, slot);
}

static void summarize_tally(struct summary *summary)
{
	struct oplens_stream *stream = summary->stream;
	tally_items *items = &summary->unsettled.items;
	if (stream->list_unsettled)
		stream->list_unsettled(stream->analyses, &summary->unsettled);
	store_list_unfreed(stream, items);
	tally_list(&stream->tally, items);
	size_t by_magnitude[WEIGHT_MAGNITUDES] = {0}, kept = 0;
	vec_each (item, items)
		by_magnitude[weight_magnitude(item->weight)]++;
	unsigned least = least_heavy_magnitude(by_magnitude, KEPT_ITEMS);
	vec_each (item, items) {
		if (weight_magnitude(item->weight) >= least) {
			items->at[kept++] = *item;
			continue;
		}
		struct tally_key key = item->key;
		key.context = row_of_context(summary, key.context);
		key.earlier = row_of_context(summary, key.earlier);
		struct tally_item *sum =
			intern_row(&summary->light_items, intern_add(&summary->light_items, &key));
		sum->count += item->count;
		sum->weight += item->weight;
	}
	items->count = kept;
}

struct summary *summary_create(struct oplens_stream *stream)
{
	struct summary *summary = xcalloc(1, sizeof(*summary));
	summary->stream = stream;
	intern_init(&summary->functions, sizeof(struct function_row), sizeof(struct coarse_key));
	intern_init(&summary->light_items, sizeof(struct tally_item), sizeof(struct tally_key));
	vec_extend(&summary->flat_rows, stream->blocks.all.count);
	summarize_tree(summary);
	summarize_tally(summary);
	return summary;
}

void summary_destroy(struct summary *summary)
{
	vec_free(&summary->slots);
	vec_free(&summary->folds);
	vec_free(&summary->flat_rows);
	vec_free(&summary->unsettled.items);
	vec_free(&summary->unsettled.figures);
	intern_deinit(&summary->functions);
	intern_deinit(&summary->light_items);
	free(summary);
}

void summary_store(const struct summary *summary, struct sink *sink)
{
	cleanup(store_deinit) struct store store;
	store_init(&store, summary->stream, sink);
	vec_each (kept, &summary->slots)
		store_slot(&store, kept->slot, kept->counts);
	vec_each (fold, &summary->folds)
		store_fold(&store, fold);
	autofree uint32_t *nodes = xcalloc(summary->functions.count, sizeof(*nodes));
	for (uint32_t id = 1; id < summary->functions.count; id++) {
		const struct function_row *row = row_at(summary, id);
		struct coarse_key key = row->key;
		nodes[id] = key.module ? store_function_node(&store, key.caller, row->block)
				       : store_node(&store, key.caller);
		store_costs(&store, key.owner >> 1, nodes[id],
			    key.owner & 1 ? METRIC_NOT_TOP_DOWN : EVERY_VIEW, row->own);
		if (row->folded[COST_INSTRUCTIONS])
			store_folded(&store, key.owner >> 1, nodes[id], row->folded);
	}
	vec_each (item, &summary->unsettled.items)
		store_item(&store, item);
	for (uint32_t id = 1; id < summary->light_items.count; id++) {
		const struct tally_item *item = intern_row(&summary->light_items, id);
		store_item_at(&store, item, row_at(summary, item->key.context)->key.owner >> 1,
			      (struct entry){.node = nodes[item->key.context],
					     .earlier = nodes[item->key.earlier]});
	}
	store_figures(&store, &summary->unsettled.figures);
	store_counters(&store);
}
