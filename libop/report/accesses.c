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

static bool is_timed(const struct accesses *accesses, union memory_traits traits)
{
	return traits.has_latency && (traits.load || accesses->times_stores);
}

uint32_t accesses_data_object(const struct accesses *accesses, const struct entry *entry)
{
	return accesses->event_slots.at[entry->shape] ||
			       access_role(&accesses->roles, entry) == ACCESS_APART
		       ? data_object_of(accesses->query->data_objects, entry)
		       : 0;
}

void accesses_measure(const struct accesses *accesses, const struct entry *entry,
		      uint64_t sums[MEASURES])
{
	union memory_traits traits = access_traits(&accesses->roles, entry);
	unsigned slot = accesses->event_slots.at[entry->shape];
	sums[MEASURE_EVENT] += entry->weight * (slot > 1 ? entry->values[slot - 2] : slot);
	sums[MEASURE_LOADS] += entry->weight * traits.load;
	sums[MEASURE_STORES] += entry->weight * traits.store;
	if (is_timed(accesses, traits))
		sums[MEASURE_LATENCY] += entry->weight * entry->values[LATENCY_SLOT - 1];
}

double accesses_largest_percent(const struct accesses *accesses, const uint64_t sums[MEASURES])
{
	double largest = accesses_percent(accesses, sums, MEASURE_EVENT);
	for (enum measure measure = MEASURE_LATENCY;
	     measure < MEASURES && !view_lacks_levels(accesses->query); measure++)
		largest = MAX(largest, accesses_percent(accesses, sums, measure));
	return largest;
}

static void add_to_row(struct accesses *accesses, uint32_t id, const struct entry *entry)
{
	struct access_row *row = intern_row(&accesses->table, id);
	union memory_traits traits = access_traits(&accesses->roles, entry);
	enum memory_tlb tlb = traits.tlb < TLB_RESULTS ? traits.tlb : TLB_UNKNOWN;
	uint64_t count = entry->count;
	uint64_t weight = entry->weight, latency = entry->values[LATENCY_SLOT - 1];
	accesses_measure(accesses, entry, row->measures);
	row->samples += count;
	row->loads += count * traits.load;
	row->stores += count * traits.store;
	row->levels[traits.load][traits.level] += weight;
	row->store_tlb[tlb] += weight * traits.store;
	if (traits.has_latency && !traits.load) {
		row->timed_store_weight += weight;
		row->store_latency_weight += weight * latency;
	}
	if (access_role(&accesses->roles, entry) == ACCESS_APART)
		return;
	row->locked += count * traits.locked;
	row->modified += count * (traits.snoop == SNOOP_MODIFIED);
	row->weight += weight;
	row->remote_weight += weight * traits.remote;
	row->tlb[tlb] += weight;
	if (!is_timed(accesses, traits))
		return;
	row->timed += count;
	row->latency += count * latency;
	row->timed_weight += weight;
	count_latency(accesses, map_key(id, latency), weight);
}

static void take_entry(void *context, const struct entry *entry)
{
	struct accesses *accesses = context;
	if (accesses->grouping == GROUP_OBJECT) {
		uint32_t data_object = accesses_data_object(accesses, entry);
		if (data_object)
			add_to_row(accesses,
				   intern_add(&accesses->table,
					      &(uint64_t){data_object + UINT64_C(1)}),
				   entry);
		return;
	}
	if (!access_traits(&accesses->roles, entry).bits)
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
		     at < offsetof(struct access_row, percentiles); at += sizeof(uint64_t))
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

static int heavier_first(const void *left, const void *right, void *context)
{
	const struct access_row *a = *(struct access_row *const *)left,
				*b = *(struct access_row *const *)right;
	enum measure ranking = ((const struct accesses *)context)->ranking;
	return compare_u64(b->measures[ranking], a->measures[ranking])
		       ?: compare_u64(b->weight, a->weight)
		       ?: compare_u64(b->measures[MEASURE_STORES], a->measures[MEASURE_STORES])
		       ?: compare_u64(a->key, b->key);
}

// Objects go by the cycles that loads waited, unless the selection names something else.
static enum measure choose_ranking(const struct accesses *accesses)
{
	const struct query *query = accesses->query;
	const uint64_t *total = accesses->total.measures;
	bool by_event = accesses->grouping == GROUP_OBJECT &&
			(query->selection->events.count || accesses->times_stores);
	if (total[MEASURE_LATENCY] && !by_event)
		return MEASURE_LATENCY;
	return !total[MEASURE_EVENT] && accesses->roles.stores_apart ? MEASURE_STORES
								     : MEASURE_EVENT;
}

static void find_event_slots(struct accesses *accesses)
{
	const struct profile *profile = accesses->query->profile;
	byte_vec *slots = &accesses->event_slots;
	vec_extend(slots, profile_count(profile, TABLE_SHAPE));
	for (uint32_t id = 1; id < slots->count; id++) {
		const struct shape *shape = profile_shape(profile, id);
		slots->at[id] = query_shown_position(accesses->query, shape->metric) == 1
					? shape->slot + 1
					: slots->at[shape->rest];
	}
}

static void sum_rows(struct accesses *accesses, const struct query *query, enum grouping grouping,
		     bool times_stores)
{
	*accesses = (struct accesses){
		.query = query, .grouping = grouping, .times_stores = times_stores};
	access_roles_init(&accesses->roles, query->profile);
	find_event_slots(accesses);
	intern_init(&accesses->table, sizeof(struct access_row), sizeof(uint64_t));
	if (grouping == GROUP_CONTEXT)
		tree_open(&accesses->contexts, query,
			  (struct tree_options){.inlined = true, .fold_recursion = true});
	vec_extend(&accesses->row_of, MAX(profile_count(query->profile, TABLE_NODE), LEVELS));
	query_visit(query, take_entry, accesses);
	for (uint32_t id = 1; id < accesses->table.count; id++)
		vec_push(&accesses->rows, intern_row(&accesses->table, id));
	add_up(accesses);
}

void accesses_sum(struct accesses *accesses, const struct query *query, enum grouping grouping)
{
	sum_rows(accesses, query, grouping, false);
	const struct access_row *total = &accesses->total;
	if (!total->loads && total->timed_store_weight && !accesses->roles.stores_apart) {
		accesses_deinit(accesses);
		sum_rows(accesses, query, grouping, true);
	}
	find_percentiles(accesses);
	accesses->ranking = choose_ranking(accesses);
	vec_sort(&accesses->rows, heavier_first, accesses);
}

void accesses_deinit(struct accesses *accesses)
{
	access_roles_deinit(&accesses->roles);
	vec_free(&accesses->event_slots);
	tree_deinit(&accesses->contexts);
	intern_deinit(&accesses->table);
	vec_free(&accesses->rows);
	vec_free(&accesses->row_of);
	map_free(&accesses->latencies);
}
