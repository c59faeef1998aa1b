// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/registers.h"

// In the order in which Linux decides it, so that the levels are those that perf shows.
static enum memory_level access_level(const struct ibs_cpu *cpu, const struct ibs_op *op,
				      struct ibs_source source)
{
	bool l2_is_known = ibs_cpu_has(cpu, IBS_HAS_ACCESS_DETAIL) && !has_erratum_1293(cpu, op);
	if (op->data3 & LS_UNCACHED)
		return LEVEL_UNCACHED;
	if (!(op->data3 & LS_MISS))
		return LEVEL_L1;
	if (l2_is_known && !(op->data3 & LS_L2_MISS))
		return LEVEL_L2;
	if (source.level != LEVEL_UNKNOWN)
		return source.level;
	if (op->data3 & LS_JOINED_MISS)
		return LEVEL_LFB;
	return l2_is_known ? LEVEL_PAST_L2 : LEVEL_PAST_L1;
}

struct memory_access ibs_op_access(const struct ibs_cpu *cpu, const struct ibs_op *op)
{
	uint64_t data3 = op->data3, width = field(data3, LS_WIDTH);
	struct ibs_source source = ibs_op_source(cpu, op);
	struct memory_access access = {.latency = field(data3, LS_MISS_LATENCY),
				       .address = op->linear,
				       .physical = op->physical};
	access.traits.load = field(data3, LS_LOAD);
	access.traits.store = field(data3, LS_STORE);
	access.traits.level = access_level(cpu, op, source);
	access.traits.tlb = ibs_op_tlb(cpu, op);
	access.traits.snoop = source.snoop;
	access.traits.locked = field(data3, LS_LOCKED);
	access.traits.remote = source.remote;
	access.traits.has_latency =
		(data3 & LS_LOAD) && (data3 & LS_MISS) && !(data3 & LS_PREFETCH);
	access.traits.width_log = width < 8 ? width : 0;
	return access;
}
