// SPDX-License-Identifier: GPL-2.0-or-later
/* The executable mappings of one process. */
#pragma once

#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/unwind/rules.h"

// An image as processes share it. It belongs to the thread that unwinds.
struct module {
	struct image *image;
	struct rules *rules;
	char *label;	       // what reports call it
	uint32_t references;   // from mappings and caches
	uint32_t mappings;     // from mappings alone
	uint64_t used_ns;      // for the cache that holds it
	uint32_t missed_pid;   // through which its file was searched for in vain
	uint64_t retry_ns;     // when that process is worth another search
	uint32_t id, id_epoch; // for the profile that is being written
	uint32_t noted_epoch;  // of the profile that has the shortfall of its rules
	uint64_t slide; // of the kernel's code in this boot; sessions hold addresses without it
	bool is_agent;
	struct map decoded; // what is known of its instructions; each value is one allocation
};

// Takes the image and the label, which may be NULL for the image's path. Starts with one reference.
struct module *module_create(struct image *image, char *label, const struct debug_search *search);
void module_unref(struct module *module);

struct mapping {
	uint64_t start, end;
	uint64_t bias; // run-time address less the image's own
	struct module *module;
};

// For one that is being taken out of its space.
void mapping_release(struct mapping *mapping);

typedef VEC(struct mapping) address_space; // sorted, without overlaps

// Replaces whatever was mapped there: with nothing, if the mapping has neither module nor bias.
void space_map(address_space *space, struct mapping mapping);
void space_clear(address_space *space);
// The code mapping of the image whose code or data holds an address, or NULL.
const struct mapping *space_find_image(const address_space *space, uint64_t address);

static inline const struct mapping *space_find(const address_space *space, uint64_t address)
{
	size_t count = vec_count_up_to(space, address);
	return count && address < space->at[count - 1].end ? &space->at[count - 1] : NULL;
}
