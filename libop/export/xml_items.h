// SPDX-License-Identifier: GPL-2.0-or-later
/* A query's counts, sorted in the order in which OProfile's XML nests them. */
#pragma once
#include "libop/report/view.h"

enum xml_level {
	XML_PID,
	XML_APPLICATION,
	XML_TID,
	XML_IS_DEPENDENT,
	XML_IMAGE,
	XML_FUNCTION,
	XML_RELATION,
	XML_OTHER, // a caller's or callee's function; with details, the frame of an own count
	XML_CLASS,
	XML_LEVELS
};

enum relation { OWN, CALLER, CALLEE };

struct xml_item {
	uint32_t key[XML_LEVELS];
	bool is_shown; // its function reaches the threshold
	uint64_t samples;
};

struct xml_items {
	VEC(struct xml_item) all;
	VEC(struct column_of) classes; // events, and CPUs if those are kept apart
};

void xml_items_list(struct xml_items *items, const struct view *view, const struct query *query);
void xml_items_free(struct xml_items *items);

struct xml_range {
	const struct xml_item *first, *end;
};

// The items from `first` on that agree with it down to a level.
struct xml_range xml_run(const struct xml_item *first, const struct xml_item *end,
			 enum xml_level level);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define xml_each(run, range, level)                                             \
	for (struct xml_range run = xml_run((range).first, (range).end, level); \
	     run.first < (range).end; run = xml_run(run.end, (range).end, level))
// NOLINTEND(bugprone-macro-parentheses)
