// SPDX-License-Identifier: GPL-2.0-or-later
/* The model-specific events that libpfm4 knows. */
#pragma once

#include "libop/event/event.h"

// Encodes [pmu::]EVENT[:MASK...], with the event's own unit mask added.
struct error *pfm_encode(const struct machine *machine, struct event *event, const char *name);
// Appends the events of the machine's cores.
void pfm_list_names(const struct machine *machine, string_vec *names);
// Whether libpfm4 takes the cores to be of that model, such as "skl".
bool pfm_has_model(const char *name);

struct unit_mask {
	const char *name, *description;
	uint64_t value;
	bool is_default;
};

typedef VEC(struct unit_mask) unit_masks;

void pfm_list_masks(const char *name, unit_masks *masks);
// Whether each of an event's masks may be given together with the first.
bool pfm_masks_combine(const char *name, const unit_masks *masks);
