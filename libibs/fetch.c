// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/registers.h"

static void add_page_size(const struct ibs_cpu *cpu, uint64_t control, struct ibs_set *events)
{
	static const enum ibs_event usual[] = {IBS_FETCH_4K_PAGE, IBS_FETCH_2M_PAGE,
					       IBS_FETCH_1G_PAGE, IBS_FETCH_16K_PAGE};
	static const enum ibs_event erratum_1347[] = {IBS_FETCH_4K_PAGE, IBS_FETCH_16K_PAGE,
						      IBS_FETCH_2M_PAGE, IBS_FETCH_1G_PAGE};
	enum ibs_event size =
		(has_errata_1197_to_1347(cpu) ? erratum_1347
					      : usual)[field(control, FETCH_PAGE_SIZE)];
	ibs_set_add(events, size, ibs_cpu_has(cpu, ibs_events[size].feature));
}

bool ibs_translate_fetch(const struct ibs_cpu *cpu, struct ibs_fetch fetch, struct ibs_sample *ret)
{
	*ret = (struct ibs_sample){0};
	if (!fetch.linear && has_errata_1197_to_1347(cpu))
		return false;
	ibs_mask_fetch(cpu, &fetch);
	uint64_t control = fetch.control;
	bool complete = control & FETCH_COMPLETE, translated = control & FETCH_PHYSICAL_VALID;
	bool l1_miss = control & FETCH_L1_TLB_MISS, l2_miss = control & FETCH_L2_TLB_MISS;
	bool attempted =
		complete || translated || l1_miss || l2_miss || (control & FETCH_ICACHE_MISS);
	bool has_status = translated || !ibs_fetch_status_needs_physical(cpu);
	struct ibs_set *events = &ret->events;
	ibs_set_add(events, IBS_FETCH_ALL, true);
	ibs_set_add(events, IBS_FETCH_KILLED, !attempted);
	ibs_set_add(events, IBS_FETCH_ATTEMPTED, attempted);
	ibs_set_add(events, IBS_FETCH_COMPLETED, complete);
	ibs_set_add(events, IBS_FETCH_ABORTED, attempted && !complete);
	ibs_set_add(events, IBS_FETCH_ITLB_HITS, translated && !l1_miss);
	ibs_set_add(events, IBS_FETCH_L1_ITLB_MISSES_L2_ITLB_HITS, l1_miss && !l2_miss);
	ibs_set_add(events, IBS_FETCH_L1_ITLB_MISSES_L2_ITLB_MISSES, l1_miss && l2_miss);
	ibs_set_add(events, IBS_FETCH_ICACHE_MISSES, control & FETCH_ICACHE_MISS);
	ibs_set_add(events, IBS_FETCH_ICACHE_HITS,
		    complete && has_status && !(control & FETCH_ICACHE_MISS) &&
			    ibs_cpu_has(cpu, IBS_HAS_ICACHE_MISS));
	ibs_set_add(events, IBS_FETCH_L2_MISSES, control & FETCH_L2_MISS);
	ibs_set_add(events, IBS_FETCH_L3_MISSES, control & FETCH_L3_MISS);
	ibs_set_add(events, IBS_FETCH_OP_CACHE_MISSES, control & FETCH_OP_CACHE_MISS);
	ibs_set_add(events, IBS_FETCH_LATENCY, true);
	ibs_set_add(events, IBS_FETCH_ITLB_REFILL_LAT, ibs_cpu_has(cpu, IBS_HAS_ITLB_REFILL));
	if (translated)
		add_page_size(cpu, control, events);
	ret->cycles[IBS_FETCH_CYCLES - 1] = field(control, FETCH_LATENCY);
	ret->cycles[IBS_ITLB_CYCLES - 1] = field(fetch.extended, FETCH_REFILL_LATENCY);
	ret->physical = physical_state(translated, complete, fetch.physical);
	return true;
}
