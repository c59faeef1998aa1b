// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/histograms.h"

static void find_kinds(struct histograms *histograms)
{
	const struct profile *profile = histograms->query->profile;
	vec_extend(&histograms->kind_of, profile_count(profile, TABLE_SHAPE));
	for (unsigned kind = 0; kind < REUSE_KINDS + CACHES; kind++) {
		autofree char *name =
			kind < REUSE_KINDS
				? concat(METRIC_REUSE "-", reuse_names[kind], NULL)
				: concat(cache_names[kind - REUSE_KINDS], "-misses", NULL);
		const struct series *series = query_find(histograms->query, name);
		for (uint32_t id = 1; series && id < histograms->kind_of.count; id++)
			if (profile_metric(profile, profile_shape(profile, id)->metric)->name ==
			    series->metric.name)
				histograms->kind_of.at[id] = kind + 1;
	}
}

static void add_to(struct histogram *histogram, uint64_t index, uint64_t amount)
{
	if (index == REUSE_FIRST_USES) {
		histogram->first_uses += amount;
	} else if (index == REUSE_NEW_TO_PROCESS) {
		histogram->new_to_process += amount;
	} else {
		histogram->bins[MIN(index, REUSE_BINS - 1)] += amount;
		histogram->reuses += amount;
	}
}

static void take_entry(void *context, const struct entry *entry)
{
	struct histograms *histograms = context;
	unsigned kind = histograms->kind_of.at[entry->shape];
	if (!kind-- || !entry->weight)
		return;
	if (kind >= REUSE_KINDS) {
		histograms->miss_counts[kind - REUSE_KINDS] += entry->weight;
		return pairs_add(&histograms->misses, kind - REUSE_KINDS, entry);
	}
	uint64_t index = entry->address;
	if (kind >= REUSE_UNIFIED && index < REUSE_FIRST_USES) {
		map_add(&histograms->distances[kind - REUSE_UNIFIED], index, entry->weight);
		index = reuse_bin(index);
	}
	const struct task *task = profile_task(histograms->query->profile, entry->task);
	uint32_t key[] = {task->pid, task->tid, entry->cpu};
	uint32_t id = intern_add(&histograms->shards, key);
	struct shard_row *row = intern_row(&histograms->shards, id),
			 *all = intern_row(&histograms->shards, 0);
	row->task = entry->task;
	add_to(&all->of[kind], index, entry->weight);
	if (id)
		add_to(&row->of[kind], index, entry->weight);
}

void histograms_sum(struct histograms *histograms, const struct view *view,
		    const struct query *query)
{
	*histograms = (struct histograms){.query = query};
	intern_init(&histograms->shards, sizeof(struct shard_row),
		    offsetof(struct shard_row, task));
	pairs_init(&histograms->misses, view, query);
	find_kinds(histograms);
	query_visit_series(query, METRIC_REUSE, take_entry, histograms);
	pairs_rank(&histograms->misses);
}

void histograms_deinit(struct histograms *histograms)
{
	intern_deinit(&histograms->shards);
	map_free(&histograms->distances[0]);
	map_free(&histograms->distances[1]);
	pairs_deinit(&histograms->misses);
	vec_free(&histograms->kind_of);
}

bool histograms_footprint(const struct histograms *histograms, uint32_t shard, enum reuse_kind kind,
			  uint64_t *ret)
{
	const struct histogram *histogram = &histograms_shard(histograms, shard)->of[kind];
	const struct selection *selection = histograms->query->selection;
	bool is_one = shard || histograms->shards.count == 2;
	*ret = is_one ? histogram->first_uses : histogram->new_to_process;
	return is_one || (!selection->tids.count && !selection->cpus.count);
}

double histogram_miss_percent(const struct histogram *histogram, unsigned bin)
{
	uint64_t misses = histogram->first_uses;
	while (++bin < REUSE_BINS)
		misses += histogram->bins[bin];
	return percent_of(misses, histogram->first_uses + histogram->reuses);
}

uint64_t histograms_capacity(const struct histograms *histograms, enum cache cache)
{
	autofree char *key = concat(cache_names[cache], "-capacity", NULL);
	const char *value = profile_fact(histograms->query->profile, key);
	return value ? strtoull(value, NULL, 10) : 0;
}
