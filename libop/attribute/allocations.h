// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An allocation site is a calling context from which one process allocated. Heap blocks are known
 * by their site, and each site sums what it has allocated and what of that is still live. A block
 * may outlive the part in which it was allocated, so sites keep their frames in a tree of their
 * own, and get nodes in the profile only when an entry needs them.
 */
#pragma once

#include "libop/attribute/context.h"
#include "libop/base/map.h"

// A context of one process.
struct site {
	uint32_t step;	       // its innermost
	uint32_t process;      // the serial number of its process's
	uint64_t count, bytes; // since they were last written
	uint64_t live;
	bool within_agent; // an allocator's `new` got memory for itself there
};

// The sites of one process.
struct process_sites {
	uint32_t serial;
	struct map by_stack_id;
	struct map by_step;
	id_vec all, unwritten;
};

struct allocations {
	struct context_builder *contexts;
	struct intern steps; // a tree of frames
	id_vec last_path;    // the steps of the last context, outermost first
	VEC(struct site) sites;
	uint32_t processes; // the last serial number

	uint32_t bytes_shape, live_shape;
};

void allocations_init(struct allocations *allocations, struct context_builder *contexts);
void allocations_deinit(struct allocations *allocations);
void process_sites_init(struct process_sites *own, struct allocations *allocations);
void process_sites_deinit(struct process_sites *own);

uint32_t allocations_site(struct allocations *allocations, struct process_sites *own,
			  const struct walk *walk, enum walk_end end);
// The site's data object, in the present part.
uint32_t allocations_object(struct allocations *allocations, uint32_t site);

// A block that a process inherited stays on its parent's account.
static inline void allocations_change(struct allocations *allocations,
				      const struct process_sites *own, uint32_t id, int64_t bytes)
{
	struct site *site = &allocations->sites.at[id];
	if (site->process == own->serial)
		site->live += bytes;
}

static inline void allocations_count(struct allocations *allocations, struct process_sites *own,
				     uint32_t id, uint64_t bytes)
{
	struct site *site = &allocations->sites.at[id];
	if (!site->count++)
		vec_push(&own->unwritten, id);
	site->bytes += bytes;
	allocations_change(allocations, own, id, (int64_t)bytes);
}

// The shapes of what is allocated, and of what is never freed.
void allocations_declare(struct sink *sink, uint32_t *bytes_shape, uint32_t *live_shape);
// Adds entries like `blank` for what is new; at the `end` of the process, for what is left too.
void allocations_write(struct allocations *allocations, struct process_sites *own,
		       struct entry blank, bool end);
