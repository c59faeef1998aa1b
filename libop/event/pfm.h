// SPDX-License-Identifier: GPL-2.0-or-later
/* The model-specific events that libpfm4 knows. */
#pragma once

#include "libop/event/event.h"

// Encodes [pmu::]EVENT[:MASK...], with the event's own unit mask added.
struct error *pfm_encode(const struct machine *machine, struct event *event, const char *name);
// Appends the events of this machine's cores.
void pfm_list_names(string_vec *names);

struct unit_mask {
	const char *name, *description;
	uint64_t value;
	bool is_default;
};

typedef VEC(struct unit_mask) unit_masks;

void pfm_list_masks(const char *name, unit_masks *masks);
