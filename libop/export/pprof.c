// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/export.h"

static struct error *write_pprof(const struct view *view, const struct query *query)
{
	(void)view, (void)query;
	return error_new("--format=pprof is not written yet");
}

const struct exporter export_pprof = {.write = write_pprof,
				      .query = {TOP_DOWN, .whole_stacks = true}};
