// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/export/export.h"

static struct error *write_html(const struct view *view, const struct query *query)
{
	(void)view, (void)query;
	return error_new("--format=html is not written yet");
}

const struct exporter export_html = {.write = write_html,
				     .query = {TOP_DOWN, .whole_stacks = true}};
