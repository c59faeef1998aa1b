// SPDX-License-Identifier: GPL-2.0-or-later
// The CPUs that pmu_model= chooses from: their features, CPUID leaves and model-specific registers.
#include <linux/perf_event.h>

#include <asm/cpufeature.h>

#include "entry.h"
#include "model.h"

static const struct cpu_model cpu_models[] = {
	{"zen2", amd_list_counters, .counters = 6, .version = 1, .ibs_caps = 0x3ff},
	{"zen4", amd_list_counters, .counters = 6, .version = 2, .ibs_caps = 0xbff},
	{"zen5", amd_list_counters, .counters = 6, .version = 2, .ibs_caps = 0x81bff},
	{"skylake", intel_list_counters, 4, 3, .version = 4, .pebs_format = 3},
	{"sapphire", intel_list_counters, 8, 4, .version = 5, .pebs_format = 4},
	// CPUID gives what both kinds of core have. The driver adds the rest of a P-core's.
	{"hybrid", intel_list_counters, 6, 3, .version = 5, .pebs_format = 4, .is_hybrid = true},
};

const struct cpu_model *cpu_model;

static int __init choose_model(char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cpu_models); i++)
		if (!strcmp(name, cpu_models[i].name))
			cpu_model = &cpu_models[i];
	BUG_ON(!cpu_model);
	if (cpu_model->ibs_caps) {
		setup_force_cpu_cap(X86_FEATURE_PERFCTR_CORE);
		setup_force_cpu_cap(X86_FEATURE_IBS);
		if (cpu_model->version == 2)
			setup_force_cpu_cap(X86_FEATURE_PERFMON_V2);
		return 0;
	}
	setup_force_cpu_cap(X86_FEATURE_ARCH_PERFMON);
	setup_force_cpu_cap(X86_FEATURE_PDCM);
	setup_force_cpu_cap(X86_FEATURE_DTES64);
	setup_force_cpu_cap(X86_FEATURE_PEBS);
	if (cpu_model->is_hybrid)
		setup_force_cpu_cap(X86_FEATURE_HYBRID_CPU);
	return 0;
}
early_param("pmu_model", choose_model);

bool is_e_core(void)
{
	return cpu_model->is_hybrid && raw_smp_processor_id() % 2;
}

u8 model_core_type(void)
{
	enum { ATOM = 0x20, CORE = 0x40 };
	return is_e_core() ? ATOM : CORE;
}

void model_cpuid(u32 leaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx)
{
	enum { INTEL_PERFMON = 0xa, ARCHITECTURAL_EVENTS = 8 };
	cpuid(leaf, eax, ebx, ecx, edx);
	switch (leaf) {
	case INTEL_PERFMON:
		*eax = cpu_model->version | cpu_model->counters << 8 | COUNTER_BITS << 16 |
		       ARCHITECTURAL_EVENTS << 24;
		*ebx = 0;
		*ecx = BIT(cpu_model->fixed_counters) - 1;
		*edx = cpu_model->fixed_counters | COUNTER_BITS << 5;
		break;
	case 0x80000000: // the last extended leaf
		*eax = EXT_PERFMON_DEBUG_FEATURES;
		break;
	case IBS_CPUID_FEATURES:
		*eax = cpu_model->ibs_caps;
		break;
	case EXT_PERFMON_DEBUG_FEATURES:
		*ebx = cpu_model->counters;
		break;
	}
}

u32 model_cpuid_register(u32 leaf, unsigned int which)
{
	u32 values[4];
	model_cpuid(leaf, &values[0], &values[1], &values[2], &values[3]);
	return values[which];
}

enum { BANK_SIZE = 0x1000 };
static const u32 bank_starts[] = {0, 0xc0000000, 0xc0010000, 0xc0011000};
static u64 banks[NR_CPUS][ARRAY_SIZE(bank_starts)][BANK_SIZE];

static u64 *msr_on(unsigned int cpu, u32 number)
{
	for (size_t i = 0; i < ARRAY_SIZE(bank_starts); i++)
		if (number - bank_starts[i] < BANK_SIZE)
			return &banks[cpu][i][number - bank_starts[i]];
	panic("The PMU model has no MSR %#x", number);
}

u64 *msr(u32 number)
{
	return msr_on(raw_smp_processor_id(), number);
}

u64 model_read_msr(u32 number)
{
	enum {
		PEBS_TRAP = BIT(6),
		PEBS_REGISTERS = BIT(7),
		FULL_WIDTH = BIT(13),
		BASELINE = BIT(14)
	};
	if (number == MSR_AMD64_IBSCTL)
		return IBSCTL_LVT_OFFSET_VALID;
	if (number == MSR_IA32_PERF_CAPABILITIES)
		return PEBS_TRAP | PEBS_REGISTERS | cpu_model->pebs_format << 8 | FULL_WIDTH |
		       (cpu_model->pebs_format >= 4 ? BASELINE : 0);
	return *msr(number);
}

void model_write_msr(u32 number, u64 value)
{
	// Stepping is slow, and no real interrupt would still be on its way. IBS's driver expects
	// late ones, and has a race if they come just here.
	if (number != MSR_AMD64_IBSOPCTL && number != MSR_AMD64_IBSFETCHCTL)
		interrupt_kernel_if_due();
	*msr(number) = value;
	if (number == MSR_CORE_PERF_GLOBAL_OVF_CTRL)
		*msr(MSR_CORE_PERF_GLOBAL_STATUS) &= ~value;
	amd_after_write(number, value);
}

void model_write_msr_on(unsigned int cpu, u32 number, u64 value)
{
	*msr_on(cpu, number) = value;
}

u64 model_read_counter(u32 index)
{
	if (cpu_model->ibs_caps)
		return *msr(MSR_F15H_PERF_CTR + 2 * index);
	u32 first = index & INTEL_PMC_FIXED_RDPMC_BASE ? MSR_CORE_PERF_FIXED_CTR0 : MSR_IA32_PMC0;
	return *msr(first + (u8)index);
}

u64 room_in_register(u32 number)
{
	return COUNTER_MASK + 1 - (*msr(number) & COUNTER_MASK);
}

bool add_to_register(u32 number, u64 amount)
{
	bool overflows = amount >= room_in_register(number);
	*msr(number) = (*msr(number) + amount) & COUNTER_MASK;
	return overflows;
}
