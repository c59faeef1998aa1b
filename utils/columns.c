// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/columns.h"

struct error *columns_recorded_axis(const struct reading *reading, unsigned merge, enum axis *ret)
{
	const struct selection *selection = &reading->selection;
	bool thread = false, cpu = false;
	const char *value;
	for (uint32_t position = 0;
	     (value = profile_next_fact(&reading->reader.profile, FACT_SEPARATE, &position));) {
		thread |= equal(value, "thread") && !(merge & MERGE_TGID);
		cpu |= equal(value, "cpu") && !(merge & MERGE_CPU);
	}
	if (thread && cpu && selection->cpus.count == 1)
		cpu = false;
	if (thread && cpu && !selection->tids.count)
		return error_new(
			"the session keeps both threads and CPUs apart, and columns can show only one; add --merge=cpu or --merge=tgid, or select with cpu:N or tid:N");
	*ret = cpu		   ? AXIS_CPU
	       : !thread	   ? AXIS_NONE
	       : merge & MERGE_TID ? AXIS_PROCESS
				   : AXIS_THREAD;
	return NULL;
}

struct error *columns_check(const struct query *query)
{
	for (size_t i = 1; query->shown.count > 1 && i < query->columns.count; i++)
		if (query->columns.at[i].of.group != query->columns.at[0].of.group)
			return error_new(
				"columns can show events, or threads or CPUs, but not both; select one with event:NAME, or add --merge=all");
	return NULL;
}

struct error *columns_check_axis(const struct reading *reading, enum axis axis)
{
	if (axis >= AXIS_RANK && !profile_fact(&reading->reader.profile, FACT_RANKS))
		return error_new("the session has no ranks; record with 'mpirun operf COMMAND'");
	return NULL;
}
