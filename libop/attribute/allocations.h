// SPDX-License-Identifier: GPL-2.0-or-later
/* Allocation sites: their calling contexts, which outlast parts, and what each has allocated. */
#pragma once

#include "libop/attribute/context.h"
#include "libop/base/map.h"

// A context of one process.
struct site {
	uint32_t step;	       // its innermost
	uint32_t ledger;       // the serial number of its process's
	uint64_t count, bytes; // since they were last written
	uint64_t live;
	bool within_agent; // an allocator's `new` got memory for itself there
};

// The sites of one process.
struct ledger {
	uint32_t serial;
	struct map known_sites; // by the agent's hash
	struct map by_step;
	id_vec sites, unwritten;
};

struct allocations {
	struct context_builder *contexts;
	struct intern steps; // a tree of frames
	id_vec last_path;    // the steps of the last context, outermost first
	VEC(struct site) sites;
	uint32_t ledgers;

	uint32_t bytes_shape, live_shape;
};

void allocations_init(struct allocations *allocations, struct context_builder *contexts);
void allocations_deinit(struct allocations *allocations);
void ledger_init(struct ledger *ledger, struct allocations *allocations);
void ledger_deinit(struct ledger *ledger);

uint32_t allocations_site(struct allocations *allocations, struct ledger *ledger,
			  const struct walk *walk, enum walk_end end);
// The site's data object, in the present part.
uint32_t allocations_object(struct allocations *allocations, uint32_t site);

// A block that a process inherited stays on its parent's account.
static inline void allocations_change(struct allocations *allocations, const struct ledger *ledger,
				      uint32_t id, int64_t bytes)
{
	struct site *site = &allocations->sites.at[id];
	if (site->ledger == ledger->serial)
		site->live += bytes;
}

static inline void allocations_count(struct allocations *allocations, struct ledger *ledger,
				     uint32_t id, uint64_t bytes)
{
	struct site *site = &allocations->sites.at[id];
	if (!site->count++)
		vec_push(&ledger->unwritten, id);
	site->bytes += bytes;
	allocations_change(allocations, ledger, id, (int64_t)bytes);
}

// The shapes of what is allocated, and of what is never freed.
void allocations_declare(struct sink *sink, uint32_t *bytes_shape, uint32_t *live_shape);
// Adds entries like `blank` for what is new; at the `end` of the process, for what is left too.
void allocations_write(struct allocations *allocations, struct ledger *ledger, struct entry blank,
		       bool end);
