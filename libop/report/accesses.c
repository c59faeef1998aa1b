// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/accesses.h"

#include "libop/base/sort.h"

const unsigned access_percentiles[PERCENTILES] = {50, 90, 99};

static uint32_t group_of(struct accesses *accesses, const struct entry *entry)
{
	struct profile *profile = accesses->query->profile;
	if (accesses->grouping == GROUP_LEVEL)
		return entry->access.level;
	if (accesses->grouping == GROUP_CONTEXT)
		return tree_place(&accesses->contexts, 0, entry->node);
	uint32_t frame = profile_node(profile, entry->node)->frame;
	return accesses->grouping == GROUP_LINE ? profile_frame_line(profile, frame)
						: profile_frame_function(profile, frame);
}

static void count_latency(struct accesses *accesses, uint64_t key, uint64_t count)
{
	struct map_slot *oldest =
		&accesses->waiting[accesses->next_waiting++ % ARRAY_SIZE(accesses->waiting)];
	if (oldest->value)
		map_add(&accesses->latencies, oldest->key, oldest->value);
	*oldest = (struct map_slot){.key = key, .value = count};
	map_prefetch(&accesses->latencies, key);
}

static void add_to_row(struct accesses *accesses, uint32_t id, const struct entry *entry)
{
	struct access_row *row = intern_row(&accesses->table, id);
	union memory_traits traits = entry->access;
	uint64_t count = entry->count;
	uint64_t weight = entry->weight, latency = entry->values[LATENCY_SLOT - 1];
	row->samples += count;
	row->loads += count * traits.load;
	row->stores += count * traits.store;
	row->locked += count * traits.locked;
	row->modified += count * (traits.snoop == SNOOP_MODIFIED);
	row->weight += weight;
	row->load_weight += weight * traits.load;
	row->store_weight += weight * traits.store;
	row->remote_weight += weight * traits.remote;
	row->levels[traits.load][traits.level] += weight;
	row->tlb[traits.tlb < TLB_RESULTS ? traits.tlb : TLB_UNKNOWN] += weight;
	if (!traits.has_latency)
		return;
	row->timed += count;
	row->latency += count * latency;
	row->timed_weight += weight;
	row->latency_weight += weight * latency;
	count_latency(accesses, map_key(id, latency), weight);
}

static void take_entry(void *context, const struct entry *entry)
{
	struct accesses *accesses = context;
	if (accesses->grouping == GROUP_OBJECT) {
		uint32_t thing = things_of_entry(accesses->query->things, entry);
		if (thing)
			add_to_row(accesses,
				   intern_add(&accesses->table, &(uint64_t){thing + UINT64_C(1)}),
				   entry);
		return;
	}
	if (!entry->access.bits)
		return;
	uint32_t *row =
		&accesses->row_of
			 .at[accesses->grouping == GROUP_LEVEL ? entry->access.level : entry->node];
	if (!*row)
		*row = intern_add(&accesses->table,
				  &(uint64_t){group_of(accesses, entry) + UINT64_C(1)});
	add_to_row(accesses, *row, entry);
}

static void add_up(struct accesses *accesses)
{
	vec_each (row, &accesses->rows) {
		for (size_t at = offsetof(struct access_row, samples);
		     at <= offsetof(struct access_row, latency_weight); at += sizeof(uint64_t))
			*(uint64_t *)((char *)&accesses->total + at) +=
				*(const uint64_t *)((const char *)*row + at);
	}
}

// Each is the least latency that at least that share of the samples do not exceed.
static void find_percentiles(struct accesses *accesses)
{
	for (size_t i = 0; i < ARRAY_SIZE(accesses->waiting); i++)
		count_latency(accesses, 0, 0);
	autovec VEC(struct map_slot) bins = {0};
	cleanup(map_free) struct map all = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&accesses->latencies, slot));) {
		vec_push(&bins, *slot);
		map_add(&all, (uint32_t)slot->key, slot->value);
	}
	for (struct map_slot *slot = NULL; (slot = map_next(&all, slot));)
		vec_push(&bins, *slot);
	vec_sort_by_key(&bins);
	uint64_t below = 0;
	vec_each (bin, &bins) {
		uint32_t id = bin->key >> 32;
		struct access_row *row = id ? intern_row(&accesses->table, id) : &accesses->total;
		if (bin > bins.at && bin[-1].key >> 32 != id)
			below = 0;
		for (size_t i = 0; i < PERCENTILES; i++)
			if (below * 100 < row->timed_weight * access_percentiles[i])
				row->percentiles[i] = (uint32_t)bin->key;
		below += bin->value;
	}
}

static int heavier_first(const void *left, const void *right, void *unused)
{
	const struct access_row *a = *(struct access_row *const *)left,
				*b = *(struct access_row *const *)right;
	(void)unused;
	return a->latency_weight != b->latency_weight
		       ? compare_u64(b->latency_weight, a->latency_weight)
	       : a->weight != b->weight ? compare_u64(b->weight, a->weight)
					: compare_u64(a->key, b->key);
}

void accesses_sum(struct accesses *accesses, const struct query *query, enum grouping grouping)
{
	*accesses = (struct accesses){.query = query, .grouping = grouping};
	intern_init(&accesses->table, sizeof(struct access_row), sizeof(uint64_t));
	if (grouping == GROUP_CONTEXT)
		tree_open(&accesses->contexts, query,
			  (struct tree_options){.inlined = true, .fold_recursion = true});
	vec_extend(&accesses->row_of, MAX(profile_count(query->profile, TABLE_NODE), LEVELS));
	query_visit(query, take_entry, accesses);
	for (uint32_t id = 1; id < accesses->table.count; id++)
		vec_push(&accesses->rows, intern_row(&accesses->table, id));
	add_up(accesses);
	find_percentiles(accesses);
	vec_sort(&accesses->rows, heavier_first, NULL);
}

void accesses_deinit(struct accesses *accesses)
{
	tree_deinit(&accesses->contexts);
	intern_deinit(&accesses->table);
	vec_free(&accesses->rows);
	vec_free(&accesses->row_of);
	map_free(&accesses->latencies);
}
