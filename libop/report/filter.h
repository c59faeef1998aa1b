// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A filter applies a selection to one profile. It matches names once for each task, image,
 * function and data object, so that testing an entry takes only a few look-ups by id.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/report/data_objects.h"
#include "libop/report/selection.h"

struct filter {
	const struct selection *selection;
	struct labels *labels;
	struct data_objects data_objects;
	bool by_code;		 // the sampled instruction matters
	uint32_t levels;	 // a bit for each; 0 for any sample
	byte_vec included_nodes; // unless it is empty: whether a context holds an included symbol
	byte_vec tasks, images, functions, cpus, objects;
};

void filter_init(struct filter *filter, const struct selection *selection, struct labels *labels,
		 bool whole_stacks);
void filter_deinit(struct filter *filter);
bool filter_allows_function(struct filter *filter, uint32_t function);
bool filter_passes(struct filter *filter, const struct entry *entry);

// The image that an entry is filed under: its program, or else the image that was sampled.
static inline uint32_t entry_application(const struct profile *profile, const struct entry *entry)
{
	uint32_t application = profile_task(profile, entry->task)->application;
	return application
		       ? application
		       : profile_frame(profile, profile_node(profile, entry->node)->frame)->image;
}
