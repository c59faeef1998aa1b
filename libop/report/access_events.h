// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Which events a report's memory accesses are from.
 *
 * A sample's weight is in the unit of its event, so the weights of two events must never be added.
 * IBS has one event for all accesses. PEBS has one for the few slow loads and another for all
 * stores, and a recording may have further ones that overlap those. A session counts them all in
 * memory-accesses and memory-latency. Before it is queried, these two metrics are therefore given
 * to one event. If that samples only loads, an event of stores is kept apart, beside it. The
 * accesses of any other event are left out, with a note.
 *
 * The same event on the different kinds of core of a hybrid CPU counts as one.
 */
#pragma once

#include "libop/report/selection.h"

// Takes the place of memory-latency for stores that are kept apart.
#define METRIC_STORE_LATENCY "store-latency"

// Changes the shapes of the reader's profile. Events that the selection names are preferred.
void access_events_choose(struct reader *reader, const struct selection *selection);

enum access_role { ACCESS_COUNTED, ACCESS_APART, ACCESS_LEFT_OUT };

// What was chosen.
struct access_roles {
	byte_vec of_shape; // enum access_role
	bool stores_apart;
};

void access_roles_init(struct access_roles *roles, const struct profile *profile);
void access_roles_deinit(struct access_roles *roles);

static inline enum access_role access_role(const struct access_roles *roles,
					   const struct entry *entry)
{
	return roles->of_shape.at[entry->shape];
}

// All zeros if the entry is no access, or is left out.
static inline union memory_traits access_traits(const struct access_roles *roles,
						const struct entry *entry)
{
	union memory_traits traits = entry->access;
	if (access_role(roles, entry) == ACCESS_LEFT_OUT)
		return (union memory_traits){0};
	// A session may hold the kernel's word that an E-core's store was a load.
	if (access_role(roles, entry) == ACCESS_APART) {
		traits.load = false;
		traits.store = true;
	}
	return traits;
}
