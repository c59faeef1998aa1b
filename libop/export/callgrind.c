// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/export.h"

static struct error *write_callgrind(const struct view *view, const struct query *query)
{
	(void)view, (void)query;
	return error_new("--format=callgrind is not written yet");
}

const struct exporter export_callgrind = {.write = write_callgrind,
					  .query = {TOP_DOWN, .whole_stacks = true}};
