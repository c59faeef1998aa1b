// SPDX-License-Identifier: GPL-2.0-or-later
/* Reuse distances as histograms and miss-ratio curves, and the contexts that evict each other. */
#include <inttypes.h>
#include <math.h>

#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/report/histograms.h"

enum { BAR_WIDTH = 32, PAIRS_IN_TEXT = 3, PAIRS_IN_TABLE = 100 };

static const struct {
	const char *title, *units;
	uint64_t bytes;
} kinds[] = {
	[REUSE_INSTRUCTION] = {"Instructions", "instructions", 0},
	[REUSE_LINE] = {"Code, by 64-byte line", "lines", 64},
	[REUSE_PAGE] = {"Code, by 4 KiB page", "pages", 1 << 12},
	[REUSE_HUGE_PAGE] = {"Code, by 2 MiB page", "pages", 1 << 21},
	[REUSE_DATA] = {"Data, by 64-byte line", "lines", 64},
	[REUSE_UNIFIED] = {"Code and data in one stack, by 64-byte line", "lines", 64},
};

static const char *const cache_titles[CACHES] = {"L1i", "L2", "L3", "iTLB"};

struct statistics {
	double mean, deviation;
	uint64_t median;
};

typedef VEC(struct map_slot) distance_vec;

static void sort_distances(const struct map *distances, distance_vec *sorted)
{
	for (struct map_slot *slot = NULL; (slot = map_next(distances, slot));)
		vec_push(sorted, *slot);
	vec_sort_by_key(sorted);
}

static struct statistics unified_statistics(const struct histograms *histograms)
{
	autovec distance_vec sorted = {0};
	sort_distances(&histograms->distances[0], &sorted);
	uint64_t reuses = histograms_shard(histograms, 0)->of[REUSE_UNIFIED].reuses, below = 0;
	struct statistics result = {0};
	vec_each (row, &sorted) {
		result.mean += (double)row->key * (double)row->value / (double)reuses;
		result.median = below < reuses / 2 ? row->key : result.median;
		below += row->value;
	}
	vec_each (row, &sorted)
		result.deviation += pow((double)row->key - result.mean, 2) * (double)row->value /
				    (double)reuses;
	result.deviation = sqrt(result.deviation);
	return result;
}

static unsigned bins_in_use(const struct histogram *histogram)
{
	unsigned count = REUSE_BINS;
	while (count && !histogram->bins[count - 1])
		count--;
	return count;
}

static void write_bins(FILE *out, const struct histogram *histogram, enum reuse_kind kind)
{
	uint64_t fullest = 0;
	for (unsigned bin = 0; bin < REUSE_BINS; bin++)
		fullest = MAX(fullest, histogram->bins[bin]);
	fprintf(out, "%12s %15s %7s  %-*s %10s %8s\n", "distance <", "reuses", "share", BAR_WIDTH,
		"", "a cache of", "misses");
	for (unsigned bin = 0; bin < bins_in_use(histogram); bin++) {
		uint64_t count = histogram->bins[bin], limit = UINT64_C(1) << bin;
		int length = (int)ceil(percent_of(count, fullest) * BAR_WIDTH / 100 - 0.25);
		autofree char *size = kinds[kind].bytes ? text_from_size(limit * kinds[kind].bytes)
							: format_text("%" PRIu64, limit);
		fprintf(out, "%12" PRIu64 " %15" PRIu64 " %6.2f%%  %-*.*s %10s %7.3f%%\n", limit,
			count, percent_of(count, histogram->reuses), BAR_WIDTH, MAX(length, 0),
			"################################", size,
			histogram_miss_percent(histogram, bin));
	}
}

static void write_histograms(const struct view *view, const struct histograms *histograms,
			     uint32_t shard)
{
	for (enum reuse_kind kind = 0; kind <= REUSE_UNIFIED; kind++) {
		const struct histogram *histogram = &histograms_shard(histograms, shard)->of[kind];
		uint64_t footprint;
		if (!histogram->first_uses)
			continue;
		fprintf(view->out, "%s", kinds[kind].title);
		if (histograms_footprint(histograms, shard, kind, &footprint)) {
			autofree char *size = text_from_size(footprint * kinds[kind].bytes);
			fprintf(view->out, ": a footprint of %" PRIu64 " %s%s%s", footprint,
				kinds[kind].units, kinds[kind].bytes ? ", or " : "",
				kinds[kind].bytes ? size : "");
		}
		if (kind == REUSE_UNIFIED && !shard) {
			struct statistics all = unified_statistics(histograms);
			fprintf(view->out,
				"; distance mean %.2f, median %" PRIu64 ", deviation %.2f",
				all.mean, all.median, all.deviation);
		}
		fputc('\n', view->out);
		write_bins(view->out, histogram, kind);
		fputc('\n', view->out);
	}
}

// Whether a pair is shown, given how many of its cache have been.
static bool shows(const struct view *view, const struct histograms *histograms,
		  const struct pair *pair, size_t *shown)
{
	if (view->threshold_given)
		return percent_of(pair->amount.weight, histograms->miss_counts[pair->key.kind]) >=
		       view->threshold;
	return (*shown)++ < (view->format == FORMAT_TEXT ? PAIRS_IN_TEXT : PAIRS_IN_TABLE);
}

static char *describe_misses(const struct histograms *histograms, enum cache cache)
{
	const struct histogram *all = &histograms_shard(histograms, 0)->of[REUSE_INSTRUCTION];
	uint64_t misses = histograms->miss_counts[cache];
	return format_text("%s of %" PRIu64 " %s: %" PRIu64 " misses, or %.2f in 1000 instructions",
			   cache_titles[cache], histograms_capacity(histograms, cache),
			   cache == CACHE_ITLB ? "pages" : "instructions", misses,
			   10 * percent_of(misses, all->reuses + all->first_uses));
}

static void write_misses(const struct view *view, const struct histograms *histograms,
			 enum cache cache)
{
	uint64_t misses = histograms->miss_counts[cache];
	autofree char *title = describe_misses(histograms, cache);
	fprintf(view->out, "%s\n", title);
	size_t shown = 0;
	vec_each (item, &histograms->misses.ranked) {
		if (item->pair->key.kind != cache || !shows(view, histograms, item->pair, &shown))
			continue;
		fprintf(view->out, "%6.1f%%  %" PRIu64 " misses\n",
			percent_of(item->pair->amount.weight, misses), item->pair->amount.weight);
		pairs_write_ends(&histograms->misses, item->pair, "evicted", "incoming", "");
	}
}

static void write_text(const struct view *view, const struct histograms *histograms)
{
	const struct query *query = histograms->query;
	bool apart = query->options.axis != AXIS_NONE;
	if (!view->no_header)
		view_write_notes(view);
	for (uint32_t shard = apart; shard < (apart ? histograms->shards.count : 1); shard++) {
		const struct shard_row *row = histograms_shard(histograms, shard);
		const struct task *task = profile_task(query->profile, row->task);
		autofree char *title =
			row->cpu ? format_text("== cpu:%u", row->cpu - 1)
				 : format_text("== tid:%u %s", row->tid,
					       profile_string(query->profile, task->thread_name));
		view_put(view, shard ? title : "");
		fputs(shard ? "\n" : "", view->out);
		write_histograms(view, histograms, shard);
	}
	for (enum cache cache = 0; cache < CACHES; cache++)
		write_misses(view, histograms, cache);
}

static void table_histograms(struct table *table, const struct histograms *histograms,
			     uint32_t shard)
{
	table_open_object(table, "histograms");
	for (enum reuse_kind kind = 0; kind <= REUSE_UNIFIED; kind++) {
		const struct histogram *histogram = &histograms_shard(histograms, shard)->of[kind];
		uint64_t footprint;
		if (kind == REUSE_UNIFIED && !histogram->first_uses)
			continue;
		table_open_object(table, reuse_names[kind]);
		table_text(table, "title", kinds[kind].title);
		table_optional(table, "unit_bytes", kinds[kind].bytes, kinds[kind].bytes);
		table_open_list(table, "bins");
		for (unsigned bin = 0; bin < REUSE_BINS; bin++)
			table_number(table, NULL, histogram->bins[bin]);
		table_close(table);
		bool known = histograms_footprint(histograms, shard, kind, &footprint);
		table_optional(table, "footprint", known, footprint);
		table_number(table, "first_uses", histogram->first_uses);
		table_open_list(table, "miss_percents");
		for (unsigned bin = 0; bin < bins_in_use(histogram); bin++)
			table_real(table, NULL, histogram_miss_percent(histogram, bin));
		table_close(table);
		table_close(table);
	}
	table_close(table);
}

static void table_unified(struct table *table, const struct histograms *histograms)
{
	const struct histogram *all = &histograms_shard(histograms, 0)->of[REUSE_UNIFIED],
			       *data = &histograms_shard(histograms, 0)->of[REUSE_UNIFIED_DATA];
	if (!all->first_uses)
		return;
	struct statistics statistics = unified_statistics(histograms);
	autovec distance_vec sorted = {0};
	sort_distances(&histograms->distances[0], &sorted);
	table_open_object(table, "unified");
	table_number(table, "accesses", all->first_uses + all->reuses);
	table_number(table, "data_accesses", data->first_uses + data->reuses);
	table_number(table, "unique_accesses", all->first_uses + all->reuses - all->bins[0]);
	table_real(table, "mean", statistics.mean);
	table_number(table, "median", statistics.median);
	table_real(table, "deviation", statistics.deviation);
	table_open_list(table, "distances");
	vec_each (row, &sorted) {
		table_open_object(table, NULL);
		table_number(table, "distance", row->key);
		table_number(table, "all", row->value);
		table_number(table, "data", map_get(&histograms->distances[1], row->key));
		table_close(table);
	}
	table_close(table);
	table_close(table);
}

static void table_figures(struct table *table, const struct histograms *histograms)
{
	autostrings string_vec remarks = {0};
	for (enum cache cache = 0; cache < CACHES; cache++)
		vec_push(&remarks, describe_misses(histograms, cache));
	table_strings(table, "remarks", &remarks);
	table_histograms(table, histograms, 0);
	table_unified(table, histograms);
	table_open_list(table, "shards");
	for (uint32_t shard = 1; shard < histograms->shards.count; shard++) {
		const struct shard_row *row = histograms_shard(histograms, shard);
		table_open_object(table, NULL);
		table_number(table, "tgid", row->pid);
		table_optional(table, "tid", !row->cpu, row->tid);
		table_optional(table, "cpu", row->cpu, row->cpu - 1);
		table_histograms(table, histograms, shard);
		table_close(table);
	}
	table_close(table);
	table_open_object(table, "levels");
	for (enum cache cache = 0; cache < CACHES; cache++) {
		table_open_object(table, cache_names[cache]);
		table_number(table, "capacity", histograms_capacity(histograms, cache));
		table_number(table, "misses", histograms->miss_counts[cache]);
		table_close(table);
	}
	table_close(table);
}

void view_reuse(const struct view *view, const struct query *query)
{
	cleanup(histograms_deinit) struct histograms histograms;
	histograms_sum(&histograms, view, query);
	if (view->format == FORMAT_TEXT)
		return write_text(view, &histograms);
	struct table table;
	view_begin_table(view, query, "reuse", &table);
	if (table.json)
		table_figures(&table, &histograms);
	size_t shown[CACHES] = {0};
	table_open_rows(&table, "rows");
	vec_each (item, &histograms.misses.ranked) {
		const struct pair *pair = item->pair;
		if (!shows(view, &histograms, pair, &shown[pair->key.kind]))
			continue;
		table_open_object(&table, NULL);
		table_text(&table, "level", cache_names[pair->key.kind]);
		table_number(&table, "misses", pair->amount.weight);
		table_real(&table, "percent",
			   percent_of(pair->amount.weight, histograms.miss_counts[pair->key.kind]));
		pairs_table_end(&histograms.misses, &table, "evicted", pair->key.earlier,
				pair->earlier_frame);
		pairs_table_end(&histograms.misses, &table, "incoming", pair->key.later,
				pair->later_frame);
		table_close(&table);
	}
	table_end_rows(&table, histograms.misses.ranked.count);
}
