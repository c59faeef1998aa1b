// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/export.h"

static struct error *write_speedscope(const struct view *view, const struct query *query)
{
	(void)view, (void)query;
	return error_new("--format=speedscope is not written yet");
}

const struct exporter export_speedscope = {.write = write_speedscope,
					   .query = {TOP_DOWN, .whole_stacks = true}};
