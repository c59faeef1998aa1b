// SPDX-License-Identifier: GPL-2.0-or-later
/* One sampled access to memory, whatever hardware reported it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

// All these numbers are stored in sessions.

enum memory_level {
	LEVEL_UNKNOWN,
	LEVEL_L1,
	LEVEL_LFB, // joined a miss that was already under way
	LEVEL_L2,
	LEVEL_L3,
	LEVEL_L4,
	LEVEL_CACHE, // of some other core or node
	LEVEL_RAM,
	LEVEL_PMEM,
	LEVEL_CXL,
	LEVEL_PEER,
	LEVEL_IO,
	LEVEL_UNCACHED,
	LEVEL_PAST_L1, // all that is known is that it missed there
	LEVEL_PAST_L2,
	LEVEL_PAST_L3,
	LEVELS,
};

enum memory_tlb { TLB_UNKNOWN, TLB_L1, TLB_L2, TLB_HIT, TLB_MISS, TLB_RESULTS };
enum memory_snoop { SNOOP_UNKNOWN, SNOOP_NONE, SNOOP_CLEAN, SNOOP_MODIFIED };

// Never all zeros for a real access, which loads or stores.
union memory_traits {
	struct {
		uint32_t load : 1, store : 1;
		uint32_t level : 4, tlb : 3, snoop : 2;
		uint32_t locked : 1;
		uint32_t remote : 1; // served by another NUMA node
		uint32_t has_latency : 1;
		uint32_t width_log : 3; // 0 if unknown, else 1 + log2 of the bytes
	};
	uint32_t bits;
};

struct memory_access {
	union memory_traits traits;
	uint32_t latency;	    // cycles
	uint64_t address, physical; // 0 if unknown
};
