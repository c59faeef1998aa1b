// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/terms.h"

#include <ctype.h>
#include <inttypes.h>

static char *event_name(const struct query *query, size_t position, bool word)
{
	const struct series *series = query_shown(query, position);
	bool has_namesake = false;
	for (size_t i = 0; i < query->shown.count; i++)
		has_namesake |= i != position && equal(query_shown(query, i)->name, series->name);
	char *name = has_namesake
			     ? format_text("%s:0x%" PRIx64, series->name, series->metric.unit_mask)
			     : xstrdup(*series->name ? series->name : "event");
	for (char *at = name; word && *at; at++)
		if (!isascii(*at) || !isalnum((unsigned char)*at))
			*at = '_';
	return name;
}

void export_event_names(const struct query *query, bool word, string_vec *names)
{
	for (size_t i = 0; i < query->shown.count; i++) {
		char *name = event_name(query, i, word);
		while (strings_contain(names, name))
			name = reconcat(name, name, "_", NULL);
		vec_push(names, name);
	}
}

const char *export_unit(const struct series *series, const char *events)
{
	return series->metric.flags & METRIC_NANOSECONDS ? "nanoseconds"
	       : series->metric.flags & METRIC_BYTES	 ? "bytes"
							 : events;
}

const char *export_title(const struct query *query)
{
	const char *command = profile_fact(query->profile, FACT_COMMAND);
	return command ? command : "profile";
}

struct error *export_refuse_threshold(const struct view *view)
{
	return view->threshold > 0
		       ? error_new(
				 "this format holds every stack, and its reader hides the small ones; leave out --threshold")
		       : NULL;
}
