// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The model has no caches and no branch predictor. A program plants what they would do, in a table
 * at a fixed address of its own memory: for a range of data, how loads and stores fare; for a
 * range of code, how fetches and branches fare. Anything else hits L1 and is predicted.
 */
#ifndef MODEL_PLANT_H
#define MODEL_PLANT_H

#include <linux/types.h>

#define PLANTS_ADDRESS 0x200000000000UL

enum { MOST_PLANTS = 32, USUAL_LATENCY = 5, USUAL_MOST_SKID = 8 };

enum planted_level {
	PLANTED_L1,
	PLANTED_L2,
	PLANTED_L3,
	PLANTED_HITM, // modified in the cache of another core
	PLANTED_RAM,
	PLANTED_REMOTE_RAM,
};

enum planted_tlb { PLANTED_TLB_L1, PLANTED_TLB_L2, PLANTED_TLB_WALK };

// Of code.
enum { PLANTED_MISPREDICTED = 1, PLANTED_INVALID_RIP = 2, PLANTED_ABORTED_FETCH = 4 };

struct plant {
	__u64 start, end;
	__u16 level, tlb, flags;
	__u16 latency; // in cycles
	__u16 stall;   // of code: each instruction takes this many times the usual cycles more
};

struct plants {
	__u32 count;
	__u16 least_skid, most_skid; // the instructions between a sample and its interrupt
	struct plant at[MOST_PLANTS];
};

#ifndef __KERNEL__
#include <stdlib.h>
#include <sys/mman.h>

// Call this before any thread starts.
static inline struct plants *plants(void)
{
	static struct plants *table;
	if (table)
		return table;
	table = mmap((void *)PLANTS_ADDRESS, sizeof(*table), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (table == MAP_FAILED)
		abort();
	table->most_skid = USUAL_MOST_SKID;
	return table;
}

static inline void plant(const volatile void *start, size_t size, struct plant how)
{
	struct plants *table = plants();
	if (table->count == MOST_PLANTS)
		abort();
	how.start = (__u64)start;
	how.end = how.start + size;
	table->at[table->count++] = how;
}
#endif

#endif
