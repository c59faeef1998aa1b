// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/catalog.h"

#define NO_ACCESSES "memory accesses; record with 'operf --memory'"
#define PAIR_GROUPINGS "function, line, context, instruction"

enum { USUAL = TAKES_SYMBOLS | TAKES_GLOBAL_PERCENT };

static bool always(const struct query *query)
{
	(void)query;
	return true;
}

static bool has_ibs(const struct query *query)
{
	return query_find(query, "IBS_OP_ALL") || query_find(query, "IBS_FETCH_ALL");
}

static bool has_groups(const struct query *query)
{
	return query->options.axis != AXIS_RANK || profile_fact(query->profile, FACT_RANKS);
}

static bool samples_waste(const struct query *query)
{
	return profile_fact(query->profile, FACT_WASTE_SOURCE);
}

static struct error *check_redundancy(const struct view *view, const struct query *query)
{
	return view->by_time && !samples_waste(query)
		       ? error_new(
				 "--sort=time is for sampled redundancy; an exact run measures no time")
		       : NULL;
}

// clang-format off
const struct view_entry view_catalog[VIEW_KINDS] = {
	[VIEW_IMAGES] = {
		"the image summary",
		.takes = TAKES_GLOBAL_PERCENT | TAKES_SEPARATE,
		.write = view_images,
		.exports = EXPORTS_STACKS,
		.oprofile_layout = true,
	},
	[VIEW_SYMBOLS] = {
		"--symbols", 'l', "Samples by function",
		.takes = TAKES_SYMBOLS | TAKES_SEPARATE | TAKES_DETAILS,
		.write = view_symbols,
		.compare = view_symbol_changes,
		.oprofile_layout = true,
	},
	[VIEW_CALLGRAPH] = {
		"--callgraph", 'c', "Each function with its callers and callees",
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_callgraph,
		.oprofile_layout = true,
		.query = {TOP_DOWN, .whole_stacks = true},
		.kernel_by_application = true,
	},
	[VIEW_SUMMARY] = {
		"--summary",
		.help = "What was recorded, lost and cut short",
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_summary,
		.query = {TOP_DOWN, .every_sample = true},
		.explains_empty = always,
	},
	[VIEW_TREE] = {
		"--tree",
		.help = "The call tree; with =callers, from the sampled functions up",
		CHOOSES_VIEW, "callers", "callees, callers",
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_tree,
		.compare = view_tree_changes,
		.exports = EXPORTS_STACKS,
		.query = {TOP_DOWN, .whole_stacks = true},
	},
	[VIEW_CALLERS] = {
		"--tree=callers",
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_callers,
		.compare = view_tree_changes,
		.query = {BOTTOM_UP, .whole_stacks = true},
	},
	[VIEW_MEMORY] = {
		"--memory",
		.help = "Memory accesses and their latency, by level (default), function, line or context",
		CHOOSES_GROUPING, "BY", "level, function, line, context", GROUP_LEVEL,
		.takes = USUAL,
		.write = view_memory,
		.query = {.series = METRIC_ACCESSES, .totals_only = true},
		.lacking = NO_ACCESSES,
	},
	[VIEW_DATA] = {
		"--data",
		.help = "Memory accesses by variable and allocation site",
		.takes = USUAL | TAKES_ANY_EVENT,
		.write = view_data,
		.exports = EXPORTS_STACKS_BY_OBJECT,
		.one_event = true,
		.query = {.series = METRIC_ACCESSES, .totals_only = true, .whole_stacks = true},
		.lacking = NO_ACCESSES,
	},
	[VIEW_SHARING] = {
		"--sharing",
		.help = "Cache lines that threads contend for",
		.takes = USUAL,
		.write = view_sharing,
		.query = {.series = METRIC_ACCESSES, .totals_only = true},
		.lacking = NO_ACCESSES,
	},
	[VIEW_IBS] = {
		"--ibs",
		.help = "Miss rates and mean latencies from IBS samples",
		.takes = USUAL,
		.write = view_ibs,
		.query = {.every_sample = true, .totals_only = true},
		.applies = has_ibs,
		.lacking = "IBS samples; record with 'operf -e IBS_OP_ALL,IBS_FETCH_ALL'",
	},
	[VIEW_SCHEDULE] = {
		"--schedule",
		.help = "Switches, migrations, and running and waiting time, by CPU and thread",
		.takes = USUAL,
		.write = view_schedule,
		.query = {.series = METRIC_SCHEDULING, .totals_only = true},
		.lacking = "context switches; record with 'operf --off-cpu'",
	},
	[VIEW_REDUNDANCY] = {
		"--redundancy",
		.help = "Wasted loads and stores, as pairs by context (default), instruction, line or function",
		CHOOSES_GROUPING, "BY", PAIR_GROUPINGS, GROUP_FUNCTION,
		.takes = USUAL | TAKES_SORT_TIME,
		.write = view_redundancy,
		.query = {.series = METRIC_WASTE, .totals_only = true, .whole_stacks = true},
		.lacking = "redundancy analysis; record with 'operf --redundancy'",
		.explains_empty = samples_waste, // it says how to get observations
		.check = check_redundancy,
	},
	[VIEW_REUSE] = {
		"--reuse",
		.help = "Reuse distances, miss ratios, and the pairs that evict each other",
		CHOOSES_GROUPING, "BY", PAIR_GROUPINGS, GROUP_FUNCTION,
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_reuse,
		.query = {.series = METRIC_REUSE, .totals_only = true},
		.lacking = "reuse distances; record with 'operf --exact --reuse'",
	},
	[VIEW_IMBALANCE] = {
		"--imbalance",
		.help = "Each function's least, mean and most over ranks; with =total, with what it calls",
		CHOOSES_INCLUSIVE, "total", "self, total",
		.takes = USUAL | TAKES_SEPARATE,
		.write = view_imbalance,
		.one_event = true,
		.query = {.axis = AXIS_RANK},
		.applies = has_groups,
		.lacking = "ranks; record with 'mpirun operf COMMAND', or compare threads with --separate=thread",
		.check = imbalance_check,
	},
};
// clang-format on

bool view_applies(enum view_kind kind, const struct query *query)
{
	const struct view_entry *entry = &view_catalog[kind];
	return entry->applies ? entry->applies(query)
			      : !entry->query.series || query_find(query, entry->query.series);
}

bool view_has_content(enum view_kind kind, const struct query *query)
{
	return query->any ||
	       (view_catalog[kind].explains_empty && view_catalog[kind].explains_empty(query));
}

static struct error *explain_lack(const struct view_entry *entry, const struct profile *profile)
{
	bool is_of_accesses = entry->query.series && equal(entry->query.series, METRIC_ACCESSES);
	if (!is_of_accesses || !profile_fact(profile, FACT_MEMORY))
		return error_new("the session has no %s", entry->lacking);
	return error_new("the session has no memory accesses, since no sample fell on one; %s",
			 profile_fact(profile, FACT_SILENT)
				 ? "'opreport --summary' says why"
				 : "the program may have run too little in user mode");
}

struct error *view_check(enum view_kind kind, const struct view *view, const struct query *query)
{
	const struct view_entry *entry = &view_catalog[kind];
	bool other_event = (entry->takes & TAKES_ANY_EVENT) && query->selection->events.count;
	if (!other_event && !view_applies(kind, query))
		return explain_lack(entry, query->profile);
	return entry->check ? entry->check(view, query) : NULL;
}
