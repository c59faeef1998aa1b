// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/data_source.h"

// Values of mem_lvl_num that older headers lack.
enum {
	NUMBER_L2_MISS_BUFFER = 5,
	NUMBER_MEMORY_SIDE_CACHE = 6,
	NUMBER_L0 = 7,
	NUMBER_UNCACHED = 8,
	NUMBER_CXL = 9,
	NUMBER_IO = 10
};

/*
 * PERF_MEM_OP_LOAD or PERF_MEM_OP_STORE for Intel's mem-loads and mem-stores, and 0 for any other
 * event. Linux decodes both with a table for loads. It called stores loads on E-cores until commit
 * 89dc568e8c0b, and on Sapphire Rapids until 6.0.
 */
static unsigned pebs_operation(const struct stream_event *event)
{
	if (!event->attr.precise_ip || event->foreign)
		return 0;
	switch (event->attr.config & 0xffff) {
	case 0x100b: // Nehalem
	case 0x01cd:
	case 0x05d0: // E-cores
		return PERF_MEM_OP_LOAD;
	case 0x02cd:
	case 0x06d0: // E-cores
		return PERF_MEM_OP_STORE;
	default:
		return 0;
	}
}

static enum memory_level level_by_number(unsigned number)
{
	static const enum memory_level levels[16] = {
		[NUMBER_L0] = LEVEL_L1,
		[PERF_MEM_LVLNUM_L1] = LEVEL_L1,
		[PERF_MEM_LVLNUM_L2] = LEVEL_L2,
		[PERF_MEM_LVLNUM_L3] = LEVEL_L3,
		[PERF_MEM_LVLNUM_L4] = LEVEL_L4,
		[NUMBER_L2_MISS_BUFFER] = LEVEL_LFB,
		[NUMBER_MEMORY_SIDE_CACHE] = LEVEL_L4,
		[NUMBER_UNCACHED] = LEVEL_UNCACHED,
		[NUMBER_CXL] = LEVEL_CXL,
		[NUMBER_IO] = LEVEL_IO,
		[PERF_MEM_LVLNUM_ANY_CACHE] = LEVEL_CACHE,
		[PERF_MEM_LVLNUM_LFB] = LEVEL_LFB,
		[PERF_MEM_LVLNUM_RAM] = LEVEL_RAM,
		[PERF_MEM_LVLNUM_PMEM] = LEVEL_PMEM,
	};
	return levels[number];
}

#define REMOTE_RAM (PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2)
#define REMOTE_CACHE (PERF_MEM_LVL_REM_CCE1 | PERF_MEM_LVL_REM_CCE2)

static enum memory_level level_by_mask(unsigned mask)
{
	static const struct {
		unsigned bits;
		enum memory_level level;
	} levels[] = {
		{PERF_MEM_LVL_UNC, LEVEL_UNCACHED},
		{PERF_MEM_LVL_IO, LEVEL_IO},
		{PERF_MEM_LVL_LOC_RAM | REMOTE_RAM, LEVEL_RAM},
		{REMOTE_CACHE, LEVEL_CACHE},
		{PERF_MEM_LVL_L3, LEVEL_L3},
		{PERF_MEM_LVL_L2, LEVEL_L2},
		{PERF_MEM_LVL_LFB, LEVEL_LFB},
		{PERF_MEM_LVL_L1, LEVEL_L1},
	};
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
		if (mask & levels[i].bits)
			return levels[i].level;
	return LEVEL_UNKNOWN;
}

static enum memory_level level_of(union perf_mem_data_src source)
{
	// Before Skylake, the kernel gives one kind of remote DRAM the number of L3.
	enum memory_level level =
		source.mem_lvl & REMOTE_RAM ? LEVEL_RAM : level_by_number(source.mem_lvl_num);
	if (level == LEVEL_UNKNOWN)
		level = level_by_mask(source.mem_lvl);
	if (!(source.mem_lvl & PERF_MEM_LVL_MISS) || (source.mem_lvl & PERF_MEM_LVL_HIT))
		return level;
	return level == LEVEL_L1   ? LEVEL_PAST_L1
	       : level == LEVEL_L2 ? LEVEL_PAST_L2
	       : level == LEVEL_L3 ? LEVEL_PAST_L3
				   : level;
}

static enum memory_tlb tlb_of(unsigned mask, bool is_pebs)
{
	if (mask & PERF_MEM_TLB_MISS)
		return TLB_MISS;
	if (!(mask & PERF_MEM_TLB_HIT))
		return TLB_UNKNOWN;
	// PEBS says only that the second level did not miss, which some kernels call a hit there.
	if (is_pebs)
		return TLB_HIT;
	mask &= PERF_MEM_TLB_L1 | PERF_MEM_TLB_L2;
	return mask == PERF_MEM_TLB_L1 ? TLB_L1 : mask == PERF_MEM_TLB_L2 ? TLB_L2 : TLB_HIT;
}

static enum memory_snoop snoop_of(union perf_mem_data_src source)
{
	if (source.mem_snoop & PERF_MEM_SNOOP_HITM)
		return SNOOP_MODIFIED;
	if ((source.mem_snoop & PERF_MEM_SNOOP_HIT) || source.mem_snoopx)
		return SNOOP_CLEAN;
	return source.mem_snoop & (PERF_MEM_SNOOP_NONE | PERF_MEM_SNOOP_MISS) ? SNOOP_NONE
									      : SNOOP_UNKNOWN;
}

static bool is_remote(union perf_mem_data_src source, bool is_pebs)
{
	// "A remote cache, one hop away" is on another node for PEBS, and on this one for IBS.
	unsigned far = REMOTE_RAM | (is_pebs ? REMOTE_CACHE : PERF_MEM_LVL_REM_CCE2);
	return source.mem_hops != PERF_MEM_HOPS_0 && (source.mem_remote || (source.mem_lvl & far));
}

struct memory_access data_source_access(const struct record *record)
{
	const struct sample *sample = &record->sample;
	if (!(record->event->attr.sample_type & PERF_SAMPLE_DATA_SRC))
		return (struct memory_access){0};
	union perf_mem_data_src source = {.val = sample->data_source};
	unsigned pebs = pebs_operation(record->event), operation = pebs ?: source.mem_op;
	if (!(operation & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)))
		return (struct memory_access){0};
	struct memory_access access = {.latency = MIN(sample->weight, UINT32_MAX),
				       .address = sample->address,
				       .physical = sample->physical_address};
	access.traits.load = (operation & PERF_MEM_OP_LOAD) != 0;
	access.traits.store = (operation & PERF_MEM_OP_STORE) != 0;
	access.traits.level = level_of(source);
	access.traits.tlb = tlb_of(source.mem_dtlb, pebs);
	access.traits.snoop = snoop_of(source);
	access.traits.locked = (source.mem_lock & PERF_MEM_LOCK_LOCKED) != 0;
	access.traits.remote = is_remote(source, pebs);
	access.traits.has_latency = access.latency != 0;
	return access;
}
