// SPDX-License-Identifier: GPL-2.0-or-later
/* The ratios that people work out from IBS's derived events. */
#include <inttypes.h>

#include "libibs/ibs.h"
#include "libop/report/view.h"

static const struct ratio {
	const char *name, *text;
	enum ibs_event part, whole;
	enum ibs_event also; // is added to the whole, unless it is 0
} ratios[] = {
	{"fetches_killed", "Fetches killed", IBS_FETCH_KILLED, IBS_FETCH_ALL, 0},
	{"fetches_aborted", "Attempted fetches aborted", IBS_FETCH_ABORTED, IBS_FETCH_ATTEMPTED, 0},
	{"op_cache_miss_rate", "Op cache misses, of attempted fetches", IBS_FETCH_OP_CACHE_MISSES,
	 IBS_FETCH_ATTEMPTED, 0},
	{"icache_miss_rate", "Instruction cache misses, of attempted fetches",
	 IBS_FETCH_ICACHE_MISSES, IBS_FETCH_ATTEMPTED, 0},
	{"fetch_l2_miss_rate", "L2 misses, of completed fetches", IBS_FETCH_L2_MISSES,
	 IBS_FETCH_COMPLETED, 0},
	{"itlb_miss_rate", "Misses in both ITLBs, of attempted fetches",
	 IBS_FETCH_L1_ITLB_MISSES_L2_ITLB_MISSES, IBS_FETCH_ATTEMPTED, 0},
	{"mean_fetch_latency", "Mean fetch latency", IBS_FETCH_LATENCY, IBS_FETCH_ALL, 0},
	{"mean_tag_to_retire", "Mean time from tagging to retirement", IBS_OP_TAG_TO_RETIRE,
	 IBS_OP_ALL, 0},
	{"branches", "Branches, of ops", IBS_OP_BRANCH_RETIRED, IBS_OP_ALL, 0},
	{"mispredict_rate", "Mispredicted, of branches", IBS_OP_MISPREDICTED_BRANCH,
	 IBS_OP_BRANCH_RETIRED, 0},
	{"return_mispredict_rate", "Mispredicted, of returns", IBS_OP_MISPREDICTED_RETURNS,
	 IBS_OP_RETURNS, 0},
	{"accesses", "Loads and stores, of ops", IBS_OP_ALL_LOAD_STORE, IBS_OP_ALL, 0},
	{"dcache_miss_rate", "L1 data cache misses, of accesses", IBS_OP_DATA_CACHE_MISS,
	 IBS_OP_ALL_LOAD_STORE, 0},
	{"l2_miss_rate", "L2 misses, of accesses", IBS_OP_L2_MISS, IBS_OP_ALL_LOAD_STORE, 0},
	{"l3_miss_rate", "L3 misses, of loads", IBS_OP_L3_MISS, IBS_OP_LOAD, 0},
	{"dtlb_miss_rate", "Misses in both DTLBs, of accesses", IBS_OP_L1_L2_DTLB_MISS,
	 IBS_OP_ALL_LOAD_STORE, 0},
	{"misaligned", "Misaligned, of accesses", IBS_OP_MISALIGNED_DATA_ACC, IBS_OP_ALL_LOAD_STORE,
	 0},
	{"mean_miss_latency", "Mean latency of a load that misses L1", IBS_OP_DC_LOAD_LAT,
	 IBS_OP_DC_LOAD_MISS, 0},
	{"remote", "From another node, of loads that left the core", IBS_OP_NB_REMOTE_ONLY,
	 IBS_OP_NB_LOCAL_ONLY, IBS_OP_NB_REMOTE_ONLY},
	{"mean_local_latency", "Mean latency from this node", IBS_OP_NB_LOCAL_CACHE_LAT,
	 IBS_OP_NB_LOCAL_ONLY, 0},
	{"mean_remote_latency", "Mean latency from another node", IBS_OP_NB_REMOTE_CACHE_LAT,
	 IBS_OP_NB_REMOTE_ONLY, 0},
};

struct result {
	bool recorded, available, in_cycles;
	struct amount part, whole;
	double value; // percent, or cycles
};

static void add_series(const struct query *query, enum ibs_event event, struct amount *sum,
		       struct result *result)
{
	vec_each (series, &query->series) {
		if (!equal(series->name, ibs_events[event].name))
			continue;
		amounts_add(sum, &series->total, 1);
		result->recorded = true;
		result->available &=
			!(series->metric.flags & (METRIC_UNAVAILABLE | METRIC_FILTERED));
	}
}

static struct result work_out(const struct query *query, const struct ratio *ratio)
{
	struct result result = {.available = true,
				.in_cycles = ibs_events[ratio->part].amount != IBS_ONE};
	add_series(query, ratio->part, &result.part, &result);
	add_series(query, ratio->whole, &result.whole, &result);
	if (ratio->also)
		add_series(query, ratio->also, &result.whole, &result);
	result.value =
		percent_of(result.part.weight, result.whole.weight) / (result.in_cycles ? 100 : 1);
	return result;
}

static void write_line(const struct view *view, const struct ratio *ratio, struct result result)
{
	fprintf(view->out, "%-48s", ratio->text);
	if (!result.available)
		fputs("  unavailable\n", view->out);
	else if (!result.whole.samples)
		fputs("   no samples\n", view->out);
	else if (result.in_cycles)
		fprintf(view->out, "%8.1f cycles  (%" PRIu64 " samples)\n", result.value,
			result.whole.samples);
	else
		fprintf(view->out, "%8.2f %%       (%" PRIu64 " of %" PRIu64 ")\n", result.value,
			result.part.samples, result.whole.samples);
}

static void write_row(struct table *table, const struct ratio *ratio, struct result result)
{
	table_open_object(table, NULL);
	table_text(table, "name", ratio->name);
	table_optional_real(table, "value", result.available && result.whole.samples, result.value);
	table_text(table, "unit", result.in_cycles ? "cycles" : "percent");
	table_flag(table, "available", result.available);
	table_text(table, "description", ratio->text);
	table_optional(table, "samples", result.available && !result.in_cycles,
		       result.part.samples);
	table_optional(table, "of_samples", result.available, result.whole.samples);
	table_close(table);
}

void view_ibs(const struct view *view, const struct query *query)
{
	bool text = view->format == FORMAT_TEXT;
	struct table table;
	if (text && !view->no_header)
		view_write_notes(view);
	if (!text) {
		view_begin_table(view, query, "ibs", &table);
		table_texts(&table, "remarks", NULL, 0);
		table_open_rows(&table, "rows");
	}
	for (const struct ratio *ratio = ratios; ratio < ratios + ARRAY_SIZE(ratios); ratio++) {
		struct result result = work_out(query, ratio);
		if (result.recorded && text)
			write_line(view, ratio, result);
		else if (result.recorded)
			write_row(&table, ratio, result);
	}
	if (!text)
		table_end(&table);
}
