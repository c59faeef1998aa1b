// SPDX-License-Identifier: GPL-2.0-or-later
// Zen's core counters, and IBS. One instruction is one op and one fetch.
#include <linux/perf_event.h>

#include <asm/amd-ibs.h>

#include "model.h"

enum { IBS_COUNT_STEP = 16, TLB_REFILL_CYCLES = 7, TLB_WALK_CYCLES = 40, RETIRE_CYCLES = 3 };

static const struct event_code codes[] = {
	{0x0076, EVENT_CYCLES},
	{0x00c0, EVENT_INSTRUCTIONS},
	{0x00c1, EVENT_INSTRUCTIONS}, // ops
	{0x00c2, EVENT_BRANCHES},
	{0x00c3, EVENT_MISPREDICTED_BRANCHES},
	{0x00c4, EVENT_TAKEN_BRANCHES},
	{0x0040, EVENT_ACCESSES},
	{0xc860, EVENT_L1_MISSES}, // requests to L2 from the data cache
	{0xff60, EVENT_L1_MISSES}, // all requests to L2
	{0x0964, EVENT_L2_MISSES},
	{0xf045, EVENT_TLB_WALKS},
	{0xde43, EVENT_L2_MISSES}, // demand fills from beyond L2
	{0xdc43, EVENT_L3_MISSES}, // and from beyond the own L3
	{},
};

// The fetch counter, of which its register shows all but the low four bits.
static DEFINE_PER_CPU(u64, fetches);

void amd_after_write(u32 number, u64 value)
{
	if (number == MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_CLR)
		*msr(MSR_AMD64_PERF_CNTR_GLOBAL_STATUS) &= ~value;
	if (number == MSR_AMD64_IBSFETCHCTL)
		raw_cpu_write(fetches, (union ibs_fetch_ctl){value}.fetch_cnt * IBS_COUNT_STEP);
}

static bool add_to_core(unsigned int index, u64 amount, const struct instruction *instruction)
{
	if (!add_to_register(MSR_F15H_PERF_CTR + 2 * index, amount))
		return false;
	*msr(MSR_AMD64_PERF_CNTR_GLOBAL_STATUS) |= BIT(index);
	return *msr(MSR_F15H_PERF_CTL + 2 * index) & ARCH_PERFMON_EVENTSEL_INT;
}

static u64 physical(u64 address)
{
	return BIT_ULL(32) | (u32)address;
}

static u64 refill_cycles(const struct plant *plant)
{
	return plant->tlb == PLANTED_TLB_WALK ? TLB_WALK_CYCLES
	       : plant->tlb		      ? TLB_REFILL_CYCLES
					      : 0;
}

// Where a load that missed L2 was served from.
static union ibs_op_data2 source_of(const struct instruction *op)
{
	union ibs_op_data2 source = {0};
	bool zen4 = cpu_model->ibs_caps & IBS_CAPS_ZEN4;
	if (!event_rate(EVENT_L2_MISSES, op))
		return source;
	source.data_src_lo = op->data.level >= PLANTED_RAM ? IBS_DATA_SRC_DRAM
			     : zen4			   ? IBS_DATA_SRC_EXT_LOC_CACHE
							   : IBS_DATA_SRC_LOC_CACHE;
	source.rmt_node = op->data.level == PLANTED_REMOTE_RAM;
	source.cache_hit_st = op->data.level == PLANTED_L3; // owned; 0 says modified
	return source;
}

static union ibs_op_data3 access_of(const struct instruction *op)
{
	const struct plant *data = &op->data;
	if (!op->loads && !op->stores)
		return (union ibs_op_data3){0};
	return (union ibs_op_data3){
		.ld_op = op->loads,
		.st_op = op->stores,
		.dc_l1tlb_miss = data->tlb > PLANTED_TLB_L1,
		.dc_l2tlb_miss = data->tlb > PLANTED_TLB_L2,
		.dc_miss = data->level > PLANTED_L1,
		.l2_miss = data->level > PLANTED_L2,
		.dc_mis_acc = op->address % 64 + op->width > 64,
		.dc_locked_op = op->locks,
		.dc_lin_addr_valid = 1,
		.dc_phy_addr_valid = 1,
		.op_mem_width = fls(op->width),
		.op_dc_miss_open_mem_reqs = data->level > PLANTED_L1,
		.dc_miss_lat = event_rate(EVENT_L1_MISSES, op) ? data->latency : 0,
		.tlb_refill_lat = refill_cycles(data),
	};
}

// As on the hardware, a register that does not apply to this op keeps an earlier op's value.
static void sample_op(const struct instruction *op)
{
	union ibs_op_data data = {
		.comp_to_ret_ctr = RETIRE_CYCLES,
		.tag_to_ret_ctr = 2 * RETIRE_CYCLES + event_rate(EVENT_LOAD_CYCLES, op),
		.op_return = op->returns,
		.op_brn_taken = op->jumps,
		.op_brn_misp = event_rate(EVENT_MISPREDICTED_BRANCHES, op),
		.op_brn_ret = op->branches,
		.op_rip_invalid = !!(op->code.flags & PLANTED_INVALID_RIP),
	};
	if (!data.op_rip_invalid)
		*msr(MSR_AMD64_IBSOPRIP) = op->ip;
	*msr(MSR_AMD64_IBSOPDATA) = data.val;
	*msr(MSR_AMD64_IBSOPDATA2) = source_of(op).val;
	*msr(MSR_AMD64_IBSOPDATA3) = access_of(op).val;
	if (op->loads || op->stores) {
		*msr(MSR_AMD64_IBSDCLINAD) = op->address;
		*msr(MSR_AMD64_IBSDCPHYSAD) = physical(op->address);
	}
	if (op->branches)
		*msr(MSR_AMD64_IBSBRTARGET) = op->after.ip;
}

static union ibs_op_ctl *op_control(void)
{
	return (union ibs_op_ctl *)msr(MSR_AMD64_IBSOPCTL);
}

static u64 room_for_ops(void)
{
	union ibs_op_ctl control = *op_control();
	s64 period = (u64)control.opmaxcnt_ext << 20 | control.opmaxcnt * IBS_COUNT_STEP;
	return max_t(s64, period - control.opcurcnt, 1);
}

static bool add_ops(unsigned int index, u64 amount, const struct instruction *op)
{
	union ibs_op_ctl *control = op_control();
	if (amount < room_for_ops()) {
		control->opcurcnt += amount;
		return false;
	}
	control->opcurcnt = 0;
	if (control->l3_miss_only && !event_rate(EVENT_L3_MISSES, op))
		return false;
	control->op_val = 1;
	sample_op(op);
	return true;
}

static union ibs_fetch_ctl *fetch_control(void)
{
	return (union ibs_fetch_ctl *)msr(MSR_AMD64_IBSFETCHCTL);
}

static u64 room_for_fetches(void)
{
	s64 period = fetch_control()->fetch_maxcnt * IBS_COUNT_STEP;
	return max_t(s64, period - raw_cpu_read(fetches), 1);
}

static void sample_fetch(const struct instruction *fetched)
{
	union ibs_fetch_ctl *control = fetch_control();
	const struct plant *code = &fetched->code;
	bool zen4 = cpu_model->ibs_caps & IBS_CAPS_ZEN4;
	control->fetch_val = 1;
	control->fetch_comp = !(code->flags & PLANTED_ABORTED_FETCH);
	control->fetch_lat = code->latency;
	control->phy_addr_valid = 1;
	control->l1tlb_miss = code->tlb > PLANTED_TLB_L1;
	control->l2tlb_miss = code->tlb > PLANTED_TLB_L2;
	control->ic_miss = code->level > PLANTED_L1;
	control->fetch_l2_miss = code->level > PLANTED_L2;
	control->fetch_oc_miss = zen4 && code->level > PLANTED_L1;
	control->fetch_l3_miss = zen4 && code->level >= PLANTED_RAM;
	*msr(MSR_AMD64_IBSFETCHLINAD) = fetched->ip;
	*msr(MSR_AMD64_IBSFETCHPHYSAD) = physical(fetched->ip);
	*msr(MSR_AMD64_ICIBSEXTDCTL) = refill_cycles(code);
}

static bool add_fetches(unsigned int index, u64 amount, const struct instruction *fetched)
{
	union ibs_fetch_ctl *control = fetch_control();
	bool is_due = amount >= room_for_fetches();
	raw_cpu_add(fetches, amount);
	if (is_due && control->l3_miss_only && fetched->code.level < PLANTED_RAM)
		raw_cpu_write(fetches, 0);
	else if (is_due)
		sample_fetch(fetched);
	control->fetch_cnt = raw_cpu_read(fetches) / IBS_COUNT_STEP;
	return control->fetch_val;
}

unsigned int amd_list_counters(const struct instruction *instruction, struct counter *ret)
{
	unsigned int count = 0;
	u64 enabled = cpu_model->version == 2 ? *msr(MSR_AMD64_PERF_CNTR_GLOBAL_CTL) : ~0ULL;
	u64 mode = instruction->in_kernel ? ARCH_PERFMON_EVENTSEL_OS : ARCH_PERFMON_EVENTSEL_USR;
	for (unsigned int i = 0; i < cpu_model->counters; i++) {
		u64 select = *msr(MSR_F15H_PERF_CTL + 2 * i);
		if (!(enabled & BIT(i)) || !(select & ARCH_PERFMON_EVENTSEL_ENABLE))
			continue;
		bool is_extended = select >> 32 & 0xf;
		enum event event =
			select & mode && !is_extended ? event_by_code(codes, select) : EVENT_NONE;
		ret[count++] =
			(struct counter){i, event_rate(event, instruction),
					 room_in_register(MSR_F15H_PERF_CTR + 2 * i), add_to_core};
	}
	// IBS knows no modes, and stands still while it holds a sample.
	enum event counted = op_control()->cnt_ctl ? EVENT_INSTRUCTIONS : EVENT_CYCLES;
	if (op_control()->op_en && !op_control()->op_val)
		ret[count++] = (struct counter){0, event_rate(counted, instruction), room_for_ops(),
						add_ops};
	if (fetch_control()->fetch_en && !fetch_control()->fetch_val)
		ret[count++] = (struct counter){0, 1, room_for_fetches(), add_fetches};
	return count;
}
