// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/catalog.h"

#define NO_ACCESSES "memory accesses; record with 'operf --memory'"

const struct view_entry view_catalog[VIEW_KINDS] = {
	[VIEW_IMAGES] = {"the image summary", view_images, .oprofile_layout = true},
	[VIEW_SYMBOLS] = {"--symbols", view_symbols, .oprofile_layout = true,
			  .compare = view_symbol_changes},
	[VIEW_CALLGRAPH] = {"--callgraph", view_callgraph, .oprofile_layout = true,
			    .query = {TOP_DOWN, .whole_stacks = true}},
	[VIEW_SUMMARY] = {"--summary", view_summary, .query = {TOP_DOWN, .every_sample = true}},
	[VIEW_TREE] = {"--tree", view_tree, .query = {TOP_DOWN, .whole_stacks = true},
		       .compare = view_tree_changes},
	[VIEW_CALLERS] = {"--tree=callers", view_callers,
			  .query = {BOTTOM_UP, .whole_stacks = true}, .compare = view_tree_changes},
	[VIEW_REDUNDANCY] = {"--redundancy", view_redundancy,
			     .query = {.series = METRIC_WASTE,
				       .totals_only = true,
				       .whole_stacks = true},
			     "redundancy analysis; record with 'operf --redundancy'"},
	[VIEW_REUSE] = {"--reuse", view_reuse,
			.query = {.series = METRIC_REUSE, .totals_only = true},
			"reuse distances; record with 'operf --exact --reuse'"},
	[VIEW_MEMORY] = {"--memory", view_memory,
			 .query = {.series = METRIC_ACCESSES, .totals_only = true}, NO_ACCESSES},
	[VIEW_DATA] = {"--data", view_data,
		       .query = {.series = METRIC_ACCESSES,
				 .totals_only = true,
				 .whole_stacks = true},
		       NO_ACCESSES},
	[VIEW_SHARING] = {"--sharing", view_sharing,
			  .query = {.series = METRIC_ACCESSES, .totals_only = true}, NO_ACCESSES},
	[VIEW_SCHEDULE] = {"--schedule", view_schedule,
			   .query = {.series = METRIC_SCHEDULING, .totals_only = true},
			   "context switches; record with 'operf --off-cpu'"},
	[VIEW_IMBALANCE] =
		{"--imbalance", view_imbalance, .query = {.axis = AXIS_RANK},
		 "ranks; record with 'mpirun operf COMMAND', or compare threads with --separate=thread"},
	[VIEW_IBS] = {"--ibs", view_ibs, .query = {.every_sample = true, .totals_only = true},
		      "IBS samples; record with 'operf -e IBS_OP_ALL,IBS_FETCH_ALL'"},
};

bool view_applies(enum view_kind kind, const struct query *query)
{
	const char *series = view_catalog[kind].query.series;
	if (kind == VIEW_IMBALANCE)
		return query->options.axis != AXIS_RANK || profile_fact(query->profile, FACT_RANKS);
	if (kind == VIEW_IBS)
		return query_find(query, "IBS_OP_ALL") || query_find(query, "IBS_FETCH_ALL");
	return !series || query_find(query, series);
}
