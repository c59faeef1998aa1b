// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/registers.h"

enum memory_tlb ibs_op_tlb(const struct ibs_cpu *cpu, const struct ibs_op *op)
{
	if (!(op->data3 & (cpu->caps & IBS_CAPS_PAGE_SIZE ? LS_PHYSICAL_VALID : LS_LINEAR_VALID)))
		return TLB_UNKNOWN;
	if (!(op->data3 & LS_L1_TLB_MISS))
		return TLB_L1;
	if (!ibs_cpu_has(cpu, IBS_HAS_L2_DTLB))
		return TLB_UNKNOWN;
	return op->data3 & LS_L2_TLB_MISS ? TLB_MISS : TLB_L2;
}

enum page_size { PAGE_4K, PAGE_2M, PAGE_1G, PAGE_UNKNOWN };

static enum page_size hit_page_size(const struct ibs_cpu *cpu, uint64_t data3, enum memory_tlb tlb)
{
	if (cpu->caps & IBS_CAPS_PAGE_SIZE)
		return field(data3, LS_PAGE_SIZE);
	if (tlb == TLB_L1)
		return data3 & LS_L1_TLB_2M ? PAGE_2M : data3 & LS_L1_TLB_1G ? PAGE_1G : PAGE_4K;
	if (data3 & LS_L2_TLB_2M)
		return data3 & LS_L2_TLB_1G ? PAGE_UNKNOWN : PAGE_2M;
	return data3 & LS_L2_TLB_1G ? PAGE_1G : PAGE_4K;
}

static void translate_tlb(const struct ibs_cpu *cpu, const struct ibs_op *op,
			  struct ibs_set *events)
{
	enum memory_tlb tlb = ibs_op_tlb(cpu, op);
	enum page_size size = hit_page_size(cpu, op->data3, tlb);
	ibs_set_add(events, IBS_OP_L1_DTLB_HITS, tlb == TLB_L1);
	ibs_set_add(events, IBS_OP_L1_DTLB_MISS_L2_DTLB_HIT, tlb == TLB_L2);
	ibs_set_add(events, IBS_OP_L1_L2_DTLB_MISS, tlb == TLB_MISS);
	if ((tlb == TLB_L1 || tlb == TLB_L2) && size != PAGE_UNKNOWN)
		ibs_set_add(events, (tlb == TLB_L1 ? IBS_OP_L1_DTLB_4K : IBS_OP_L2_DTLB_4K) + size,
			    true);
	ibs_set_add(events, IBS_OP_DTLB_REFILL_LAT, op->data3 & LS_REFILL_LATENCY);
}

void ibs_translate_load_store(const struct ibs_cpu *cpu, const struct ibs_op *op,
			      struct ibs_sample *sample)
{
	uint64_t data3 = op->data3, width = field(data3, LS_WIDTH);
	bool load = data3 & LS_LOAD, waited = load && (data3 & LS_MISS) && !(data3 & LS_PREFETCH);
	struct ibs_set *events = &sample->events;
	ibs_set_add(events, IBS_OP_ALL_LOAD_STORE, true);
	ibs_set_add(events, IBS_OP_LOAD, load);
	ibs_set_add(events, IBS_OP_STORE, data3 & LS_STORE);
	ibs_set_add(events, IBS_OP_DATA_CACHE_MISS, data3 & LS_MISS);
	ibs_set_add(events, IBS_OP_DATA_HITS, !(data3 & (LS_MISS | LS_UNCACHED)));
	ibs_set_add(events, IBS_OP_MISALIGNED_DATA_ACC, data3 & LS_MISALIGNED);
	ibs_set_add(events, IBS_OP_BANK_CONF_LOAD, data3 & LS_LOAD_CONFLICT);
	ibs_set_add(events, IBS_OP_BANK_CONF_STORE, data3 & LS_STORE_CONFLICT);
	ibs_set_add(events, IBS_OP_FORWARD, load && (data3 & LS_FORWARDED));
	ibs_set_add(events, IBS_OP_CANCELLED, load && (data3 & LS_FORWARD_CANCELLED));
	ibs_set_add(events, IBS_OP_DCUC_MEM_ACC, data3 & LS_UNCACHED);
	ibs_set_add(events, IBS_OP_DCWC_MEM_ACC, data3 & LS_WRITE_COMBINING);
	ibs_set_add(events, IBS_OP_LOCKED, data3 & LS_LOCKED);
	ibs_set_add(events, IBS_OP_MAB_HIT, data3 & LS_JOINED_MISS);
	ibs_set_add(events, IBS_OP_DC_LOAD_LAT, waited);
	ibs_set_add(events, IBS_OP_DC_LOAD_MISS, waited);
	ibs_set_add(events, IBS_OP_L2_MISS, data3 & LS_L2_MISS);
	ibs_set_add(events, IBS_OP_SW_PREFETCH, data3 & LS_PREFETCH);
	if (width && width <= IBS_OP_WIDTH_64 - IBS_OP_WIDTH_1 + 1)
		ibs_set_add(events, IBS_OP_WIDTH_1 + width - 1, true);
	translate_tlb(cpu, op, events);
	sample->cycles[IBS_MISS_CYCLES - 1] = field(data3, LS_MISS_LATENCY);
	sample->cycles[IBS_DTLB_CYCLES - 1] = field(data3, LS_REFILL_LATENCY);
}
