// SPDX-License-Identifier: GPL-2.0-or-later
/* Hardware leaves junk in reserved bits, and in fields whose valid bit is clear. */
#include "libibs/registers.h"

static void clear_unless(uint64_t *word, uint64_t mask, bool valid)
{
	if (!valid)
		*word &= ~mask;
}

void ibs_mask_fetch(const struct ibs_cpu *cpu, struct ibs_fetch *fetch)
{
	uint64_t *control = &fetch->control;
	bool complete = *control & FETCH_COMPLETE, translated = *control & FETCH_PHYSICAL_VALID;
	bool has_status = translated || !ibs_fetch_status_needs_physical(cpu);
	clear_unless(control, FETCH_ICACHE_MISS, ibs_cpu_has(cpu, IBS_HAS_ICACHE_MISS));
	clear_unless(control, FETCH_L2_MISS, complete && ibs_cpu_has(cpu, IBS_HAS_FETCH_L2_MISS));
	clear_unless(control, FETCH_OP_CACHE_MISS | FETCH_L3_MISS,
		     ibs_cpu_has(cpu, IBS_HAS_FETCH_ZEN4));
	clear_unless(control,
		     FETCH_LATENCY | FETCH_ICACHE_MISS | FETCH_L1_TLB_MISS | FETCH_L2_TLB_MISS |
			     FETCH_L2_MISS | FETCH_OP_CACHE_MISS | FETCH_L3_MISS,
		     has_status);
	clear_unless(&fetch->extended, UINT64_MAX,
		     complete && has_status && ibs_cpu_has(cpu, IBS_HAS_ITLB_REFILL));
}

static void mask_reserved(const struct ibs_cpu *cpu, struct ibs_op *op)
{
	clear_unless(&op->data, OP_RESYNC, ibs_cpu_has(cpu, IBS_HAS_RESYNC));
	clear_unless(&op->data, OP_RIP_INVALID, ibs_cpu_has(cpu, IBS_HAS_RIP_INVALID));
	clear_unless(&op->data, OP_FUSED, ibs_cpu_has(cpu, IBS_HAS_FUSED_BRANCH));
	clear_unless(&op->data, OP_MICROCODE, ibs_cpu_has(cpu, IBS_HAS_MICROCODE));
	clear_unless(&op->data2, NB_REMOTE, ibs_cpu_has(cpu, IBS_HAS_REMOTE));
	clear_unless(&op->data2, NB_SOURCE_HIGH, ibs_cpu_has(cpu, IBS_HAS_ZEN4));
	clear_unless(&op->data3, LS_L1_TLB_1G, ibs_cpu_has(cpu, IBS_HAS_L1_DTLB_1G));
	clear_unless(&op->data3, LS_L2_TLB_1G, ibs_cpu_has(cpu, IBS_HAS_L2_DTLB_1G));
	clear_unless(&op->data3, LS_LOAD_CONFLICT | LS_FORWARD_CANCELLED,
		     ibs_cpu_has(cpu, IBS_HAS_LOAD_CONFLICT));
	clear_unless(&op->data3, LS_STORE_CONFLICT, ibs_cpu_has(cpu, IBS_HAS_STORE_CONFLICT));
	clear_unless(&op->data3, LS_FORWARDED, ibs_cpu_has(cpu, IBS_HAS_FORWARDING));
	clear_unless(&op->data3, LS_L2_MISS | LS_PREFETCH | LS_WIDTH | LS_REFILL_LATENCY,
		     ibs_cpu_has(cpu, IBS_HAS_ACCESS_DETAIL));
}

static void mask_access(const struct ibs_cpu *cpu, struct ibs_op *op)
{
	uint64_t *data3 = &op->data3;
	bool zen4 = ibs_cpu_has(cpu, IBS_HAS_ZEN4);
	clear_unless(data3, UINT64_MAX, *data3 & (LS_LOAD | LS_STORE));
	clear_unless(data3, LS_MISS, !(*data3 & LS_UNCACHED));
	clear_unless(data3, LS_L2_MISS, (*data3 & LS_MISS) && !has_erratum_1293(cpu, op));
	clear_unless(data3, LS_PHYSICAL_VALID, !zen4 || (*data3 & LS_LINEAR_VALID));
	clear_unless(data3, LS_REFILL_LATENCY, !zen4 || (*data3 & LS_PHYSICAL_VALID));
	bool erratum_717 = cpu->family == 0x15 && cpu->model <= 1;
	clear_unless(data3, LS_JOINED_MISS, !erratum_717 || (*data3 & LS_MISS));
	bool missing_load = (*data3 & LS_LOAD) && (*data3 & LS_MISS);
	clear_unless(data3, LS_MISS_LATENCY, missing_load && !(*data3 & LS_PREFETCH));

	bool left_core =
		missing_load && ((*data3 & LS_L2_MISS) || !ibs_cpu_has(cpu, IBS_HAS_ACCESS_DETAIL));
	bool erratum_484 = cpu->family == 0x14 && (*data3 & LS_WRITE_COMBINING);
	clear_unless(&op->data2, UINT64_MAX, left_core && !erratum_484);
	clear_unless(&op->linear, UINT64_MAX, *data3 & LS_LINEAR_VALID);
	clear_unless(&op->physical, UINT64_MAX, *data3 & LS_PHYSICAL_VALID);
	op->physical &= cpu->family <= 0x17 ? BITS(0, 47) : BITS(0, 51);
}

void ibs_mask_op(const struct ibs_cpu *cpu, struct ibs_op *op)
{
	mask_reserved(cpu, op);
	clear_unless(&op->data, OP_RETURN | OP_TAKEN | OP_MISPREDICTED | OP_FUSED,
		     op->data & OP_BRANCH);
	clear_unless(&op->target, UINT64_MAX,
		     (op->data & OP_BRANCH) && ibs_cpu_has(cpu, IBS_HAS_BRANCH_TARGET));
	mask_access(cpu, op);
}
