// SPDX-License-Identifier: GPL-2.0-or-later
// Intel's general and fixed counters, and PEBS with fixed (Skylake) or adaptive records.
#include <linux/perf_event.h>

#include <asm/intel_ds.h>

#include "model.h"

enum {
	FIXED = INTEL_PMC_IDX_FIXED, // the index of the first fixed counter
	LOAD_LATENCY = 0x01cd,
	STORE_LATENCY = 0x02cd,
	LOAD_LATENCY_AUX = 0x8203,
	E_CORE_LOAD_LATENCY = 0x05d0,
	E_CORE_STORE_LATENCY = 0x06d0,
};

static const struct event_code codes[] = {
	{0x003c, EVENT_CYCLES},
	{0x013c, EVENT_CYCLES}, // of the reference clock
	{0x00c0, EVENT_INSTRUCTIONS},
	{0x01c0, EVENT_INSTRUCTIONS}, // precisely distributed
	{0x00c4, EVENT_BRANCHES},
	{0x04c4, EVENT_BRANCHES},
	{0x20c4, EVENT_TAKEN_BRANCHES},
	{0x00c5, EVENT_MISPREDICTED_BRANCHES},
	{0x04c5, EVENT_MISPREDICTED_BRANCHES},
	{0x81d0, EVENT_LOADS},
	{0x82d0, EVENT_STORES},
	{0x0151, EVENT_L1_MISSES},
	{0xe124, EVENT_L1_MISSES},
	{0x08d1, EVENT_L1_MISSES},
	{0x10d1, EVENT_L2_MISSES},
	{0x4f2e, EVENT_L2_MISSES}, // references to the last level
	{0x20d1, EVENT_L3_MISSES},
	{0x412e, EVENT_L3_MISSES},
	{0x0e08, EVENT_TLB_WALKS},
	{0x0e12, EVENT_TLB_WALKS},
	{},
};

static bool is_adaptive(void)
{
	return cpu_model->pebs_format >= 4;
}

static u32 register_of(unsigned int index)
{
	return index < FIXED ? MSR_IA32_PMC0 + index : MSR_CORE_PERF_FIXED_CTR0 + index - FIXED;
}

// For a fixed counter, the event select that would do the same.
static u64 select_of(unsigned int index)
{
	static const u16 fixed_codes[] = {0x00c0, 0x003c, 0x013c, 0x0400};
	if (index < FIXED)
		return *msr(MSR_ARCH_PERFMON_EVENTSEL0 + index);
	u64 control = *msr(MSR_ARCH_PERFMON_FIXED_CTR_CTRL) >> 4 * (index - FIXED);
	return fixed_codes[index - FIXED] | (control & 3 ? ARCH_PERFMON_EVENTSEL_ENABLE : 0) |
	       (control & 1 ? ARCH_PERFMON_EVENTSEL_OS : 0) |
	       (control & 2 ? ARCH_PERFMON_EVENTSEL_USR : 0) |
	       (control & 8 ? ARCH_PERFMON_EVENTSEL_INT : 0) |
	       (control & ICL_FIXED_0_ADAPTIVE ? ICL_EVENTSEL_ADAPTIVE : 0);
}

static u64 rate_of(u64 select, const struct instruction *instruction)
{
	u16 code = select;
	if (!(select &
	      (instruction->in_kernel ? ARCH_PERFMON_EVENTSEL_OS : ARCH_PERFMON_EVENTSEL_USR)))
		return 0;
	// Cycles in which fewer than 16 instructions retire, which is how old PEBS counts cycles.
	if (select & ARCH_PERFMON_EVENTSEL_INV)
		return event_rate(EVENT_CYCLES, instruction);
	if (code == (is_e_core() ? E_CORE_LOAD_LATENCY : LOAD_LATENCY))
		return event_rate(EVENT_LOAD_CYCLES, instruction) > *msr(MSR_PEBS_LD_LAT_THRESHOLD);
	if (code == (is_e_core() ? E_CORE_STORE_LATENCY : STORE_LATENCY))
		return instruction->stores;
	return event_rate(event_by_code(codes, code), instruction);
}

// From Sapphire Rapids on, a P-core knows a load's source only while a second event is counted.
static bool knows_sources_of_loads(void)
{
	for (unsigned int i = 0; i < 8; i++)
		if ((u16)select_of(i) == LOAD_LATENCY_AUX)
			return true;
	return !is_adaptive() || is_e_core();
}

static u64 data_source_of(u16 code, const struct instruction *instruction)
{
	static const u8 sources[] = {
		[PLANTED_L1] = 1,   [PLANTED_L2] = 3,	 [PLANTED_L3] = 4,
		[PLANTED_HITM] = 7, [PLANTED_RAM] = 0xa, [PLANTED_REMOTE_RAM] = 0xb};
	const struct plant *data = &instruction->data;
	bool walks = data->tlb == PLANTED_TLB_WALK;
	if (is_e_core())
		return (data->level == PLANTED_HITM ? 6 : sources[data->level]) |
		       instruction->locks << 4 | walks << 5;
	if (code == LOAD_LATENCY && !knows_sources_of_loads())
		return 0;
	if (code == LOAD_LATENCY || code == STORE_LATENCY)
		return sources[data->level] | walks << 4 | instruction->locks << 5;
	return data->level == PLANTED_L1; // all that other events say
}

static u64 *put(u64 *at, const void *from, size_t size)
{
	return memcpy(at, from, size) + size;
}

// Both kinds of record hold the registers as the instruction left them. Returns the record's end.
static u64 *write_fixed_record(u64 *at, unsigned int index, const struct instruction *instruction)
{
	const struct pt_regs *r = &instruction->after;
	u64 registers[] = {r->flags, r->ip, r->ax, r->bx,  r->cx,  r->dx,  r->si,  r->di,  r->bp,
			   r->sp,    r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
	u64 rest[] = {BIT_ULL(index),
		      instruction->address,
		      data_source_of(select_of(index), instruction),
		      event_rate(EVENT_LOAD_CYCLES, instruction),
		      instruction->ip,
		      0, // of transactions
		      rdtsc()};
	return put(put(at, registers, sizeof(registers)), rest, sizeof(rest));
}

static u64 *write_adaptive_record(u64 *start, unsigned int index,
				  const struct instruction *instruction)
{
	const struct pt_regs *r = &instruction->after;
	u64 select = select_of(index), latency = instruction->data.latency;
	u64 groups = select & ICL_EVENTSEL_ADAPTIVE ? *msr(MSR_PEBS_DATA_CFG) : 0;
	WARN_ON_ONCE(groups & (PEBS_DATACFG_XMMS | PEBS_DATACFG_LBRS)); // not modelled
	u64 basic[] = {instruction->ip, BIT_ULL(index), rdtsc()};
	// The cache's latency is in the high half, and the whole instruction's in the low.
	u64 memory[] = {instruction->address, data_source_of(select, instruction),
			latency << 32 | (latency + CYCLES_AN_INSTRUCTION), 0};
	u64 registers[] = {r->flags, r->ip, r->ax, r->cx,  r->dx,  r->bx,  r->sp,  r->bp,  r->si,
			   r->di,    r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
	u64 *at = put(start + 1, basic, sizeof(basic));
	if (groups & PEBS_DATACFG_MEMINFO)
		at = put(at, memory, sizeof(memory));
	if (groups & PEBS_DATACFG_GP)
		at = put(at, registers, sizeof(registers));
	*start = groups | (u64)((void *)at - (void *)start) << 48;
	return at;
}

// True if the buffer has reached its threshold.
static bool take_pebs_sample(unsigned int index, const struct instruction *instruction)
{
	// Before Ice Lake, only the events of retirement have PEBS. Others overflow in silence.
	u8 number = select_of(index);
	if (!is_adaptive() && (number < 0xc0 || number > 0xd3))
		return false;
	struct debug_store *store = (void *)*msr(MSR_IA32_DS_AREA);
	u64 record[32];
	u64 *end = (is_adaptive() ? write_adaptive_record : write_fixed_record)(record, index,
										instruction);
	size_t size = (void *)end - (void *)record;
	if (store->pebs_index + size <= store->pebs_absolute_maximum)
		store->pebs_index = (u64)put((u64 *)store->pebs_index, record, size);
	*msr(register_of(index)) =
		store->pebs_event_reset[index < FIXED ? index
						      : MAX_PEBS_EVENTS_FMT4 + index - FIXED];
	return store->pebs_index >= store->pebs_interrupt_threshold;
}

static bool add_to_counter(unsigned int index, u64 amount, const struct instruction *instruction)
{
	if (!add_to_register(register_of(index), amount))
		return false;
	// On Skylake, the high bits switch on load latency, and fixed counters have no PEBS.
	if (!(*msr(MSR_IA32_PEBS_ENABLE) & BIT_ULL(index)) || (index >= FIXED && !is_adaptive())) {
		*msr(MSR_CORE_PERF_GLOBAL_STATUS) |= BIT_ULL(index);
		return select_of(index) & ARCH_PERFMON_EVENTSEL_INT;
	}
	if (!take_pebs_sample(index, instruction))
		return false;
	*msr(MSR_CORE_PERF_GLOBAL_STATUS) |= GLOBAL_STATUS_BUFFER_OVF;
	return true;
}

unsigned int intel_list_counters(const struct instruction *instruction, struct counter *ret)
{
	unsigned int count = 0, index;
	unsigned long enabled = *msr(MSR_CORE_PERF_GLOBAL_CTRL);
	for_each_set_bit(index, &enabled, FIXED + 4)
	{
		u64 select = select_of(index);
		if (select & ARCH_PERFMON_EVENTSEL_ENABLE)
			ret[count++] = (struct counter){index, rate_of(select, instruction),
							room_in_register(register_of(index)),
							add_to_counter};
	}
	return count;
}
