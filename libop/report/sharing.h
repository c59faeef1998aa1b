// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Cache lines that the threads of a process contend for. A line counts if the hardware found it
 * modified in another cache, or if it is written and passes back and forth between threads. That
 * threads use an address at different times is no contention.
 */
#pragma once

#include "libop/report/access_events.h"
#include "libop/report/tree.h"

enum { CACHE_LINE = 64 };

enum sharing_kind {
	SHARING_FALSE, // each thread keeps to bytes of its own: padding would end it
	SHARING_TRUE,  // they all use the same bytes
	SHARING_BOTH,
};

// What one thread does at one offset, from one line of source in one context.
struct sharer {
	struct sharer_key {
		uint32_t line; // position in `lines`, plus 1
		uint32_t offset, tid, context, location;
		uint32_t frame; // tells instructions apart where there are no lines
	} key;
	uint32_t task;
	uint32_t data_object, field; // its data object; and see entry_field
	uint64_t loads, stores, modified;
	uint64_t bytes; // of the line that it touched, a bit for each
};

// Sums of periods.
struct sharing_weights {
	uint64_t accesses; // without stores that are kept apart (see access_events.h)
	uint64_t loads, stores;
	uint64_t modified; // loads that found the line so
};

struct shared_line {
	uint64_t address;
	uint32_t pid, threads;
	enum sharing_kind kind;
	uint64_t samples;
	uint64_t modified, remote, latency; // of the sampled loads
	struct sharing_weights weights;
	VEC(const struct sharer *) sharers; // by offset
};

struct sharing {
	const struct query *query;
	struct access_roles roles;
	struct tree contexts;
	struct intern candidates, sharers;
	VEC(struct shared_line) lines;	// most contended first
	struct sharing_weights weights; // of all accesses with an address
};

void sharing_find(struct sharing *sharing, const struct query *query);
void sharing_deinit(struct sharing *sharing);
