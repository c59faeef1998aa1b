// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/registers.h"

enum source_number {
	SOURCE_L3 = 1,
	SOURCE_NEAR_CACHE,
	SOURCE_DRAM,
	SOURCE_OLD_FAR_CACHE, // Zen 1 to 3
	SOURCE_FAR_CACHE,
	SOURCE_PERSISTENT,
	SOURCE_DEVICE,
	SOURCE_EXTENSION,
	SOURCE_PEER_AGENT = 12,
};

static enum memory_level level_of(const struct ibs_cpu *cpu, unsigned number)
{
	bool zen4 = ibs_cpu_has(cpu, IBS_HAS_ZEN4);
	switch (number) {
	case SOURCE_L3:
		return ibs_cpu_has(cpu, IBS_HAS_LOCAL_L3) ? LEVEL_L3 : LEVEL_UNKNOWN;
	case SOURCE_NEAR_CACHE:
		return LEVEL_CACHE;
	case SOURCE_DRAM:
		return LEVEL_RAM;
	case SOURCE_OLD_FAR_CACHE:
		return !zen4 && cpu->family >= 0x17 ? LEVEL_CACHE : LEVEL_UNKNOWN;
	case SOURCE_FAR_CACHE:
		return zen4 ? LEVEL_CACHE : LEVEL_UNKNOWN;
	case SOURCE_PERSISTENT:
		return zen4 ? LEVEL_PMEM : LEVEL_UNKNOWN;
	case SOURCE_DEVICE:
		return LEVEL_IO;
	case SOURCE_EXTENSION:
		return LEVEL_CXL;
	case SOURCE_PEER_AGENT:
		return LEVEL_PEER;
	default:
		return LEVEL_UNKNOWN;
	}
}

static unsigned source_number(const struct ibs_op *op)
{
	return field(op->data2, NB_SOURCE_LOW) | field(op->data2, NB_SOURCE_HIGH) << 3;
}

struct ibs_source ibs_op_source(const struct ibs_cpu *cpu, const struct ibs_op *op)
{
	unsigned number = source_number(op);
	struct ibs_source source = {.level = level_of(cpu, number), .said = number};
	bool cache = source.level == LEVEL_CACHE, zen4 = ibs_cpu_has(cpu, IBS_HAS_ZEN4);
	source.remote =
		number && ((op->data2 & NB_REMOTE) || (cache && number != SOURCE_NEAR_CACHE));
	source.other_ccx = zen4 && cache;
	if (ibs_cpu_has(cpu, IBS_HAS_HIT_STATE) &&
	    (zen4 ? cache || source.level == LEVEL_L3 : number == SOURCE_NEAR_CACHE))
		source.snoop = op->data2 & NB_OWNED ? SNOOP_CLEAN : SNOOP_MODIFIED;
	return source;
}

void ibs_translate_northbridge(const struct ibs_cpu *cpu, const struct ibs_op *op,
			       struct ibs_sample *sample)
{
	struct ibs_source source = ibs_op_source(cpu, op);
	if (!source.said)
		return;
	bool remote = source.remote;
	struct ibs_set *events = &sample->events;
	ibs_set_add(events, remote ? IBS_OP_NB_REMOTE_ONLY : IBS_OP_NB_LOCAL_ONLY, true);
	ibs_set_add(events, remote ? IBS_OP_NB_REMOTE_CACHE_LAT : IBS_OP_NB_LOCAL_CACHE_LAT, true);
	ibs_set_add(events, IBS_OP_NB_LOCAL_L3, !remote && source.level == LEVEL_L3);
	ibs_set_add(events, remote ? IBS_OP_NB_REMOTE_CACHE : IBS_OP_NB_LOCAL_CACHE,
		    source.level == LEVEL_CACHE);
	ibs_set_add(events, remote ? IBS_OP_NB_REMOTE_DRAM : IBS_OP_NB_LOCAL_DRAM,
		    source.level == LEVEL_RAM);
	ibs_set_add(events, remote ? IBS_OP_NB_REMOTE_OTHER : IBS_OP_NB_LOCAL_OTHER,
		    source.level == LEVEL_IO);
	ibs_set_add(events, IBS_OP_NB_CACHE_MODIFIED, source.snoop == SNOOP_MODIFIED);
	ibs_set_add(events, IBS_OP_NB_CACHE_OWNED, source.snoop == SNOOP_CLEAN);
	ibs_set_add(events,
		    source_number(op) == SOURCE_NEAR_CACHE ? IBS_OP_NB_NEAR_CCX : IBS_OP_NB_FAR_CCX,
		    source.other_ccx);
	ibs_set_add(events, IBS_OP_NB_LONG_LATENCY_MEMORY, source.level == LEVEL_PMEM);
	ibs_set_add(events, IBS_OP_NB_CXL, source.level == LEVEL_CXL);
	ibs_set_add(events, IBS_OP_NB_PEER_AGENT, source.level == LEVEL_PEER);
	ibs_set_add(events, IBS_OP_L3_MISS,
		    ibs_cpu_has(cpu, IBS_HAS_L3_MISS) && source.level > LEVEL_L3);
}
