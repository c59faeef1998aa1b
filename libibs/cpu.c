// SPDX-License-Identifier: GPL-2.0-or-later
/* What each family and model can report. A CPU newer than these is taken to be like the last. */
#include "libibs/registers.h"

static bool is_zen3(const struct ibs_cpu *cpu)
{
	return cpu->family == 0x19 && !(cpu->caps & IBS_CAPS_ZEN4);
}

// From Zen 6.
bool ibs_fetch_status_needs_physical(const struct ibs_cpu *cpu)
{
	unsigned group = cpu->model >> 4;
	return cpu->family > 0x1a || (cpu->family == 0x1a &&
				      (group == 5 || (group >= 8 && group <= 0xa) || group == 0xc));
}

struct ibs_cpu ibs_cpu_describe(uint32_t caps, unsigned family, unsigned model)
{
	struct ibs_cpu cpu = {.caps = caps, .family = family, .model = model};
	bool zen = family >= 0x17, zen4 = caps & IBS_CAPS_ZEN4, bulldozer = family == 0x15;
	bool first_bulldozer = bulldozer && model < 0x10, k10 = family == 0x10 || family == 0x12;
	bool one_node = family == 0x12 || family == 0x14 || family == 0x16;
	bool detail = family >= 0x16 || (bulldozer && model >= 0x30);
	bool excavator_or_zen = zen || (bulldozer && model >= 0x60);
	bool erratum_718 = bulldozer && model < 0x20;
	const bool has[] = {
		[IBS_HAS_ALWAYS] = true,
		[IBS_HAS_FETCH_PHYSICAL] = true,
		[IBS_HAS_FETCH_STATUS] = true,
		[IBS_HAS_ICACHE_MISS] = !has_errata_1197_to_1347(&cpu),
		[IBS_HAS_PAGE_16K] = family == 0x17 || has_errata_1197_to_1347(&cpu),
		[IBS_HAS_FETCH_L2_MISS] = excavator_or_zen,
		[IBS_HAS_FETCH_ZEN4] = zen4,
		[IBS_HAS_ITLB_REFILL] = caps & IBS_CAPS_FETCH_EXTENDED,
		[IBS_HAS_RIP_INVALID] = (caps & IBS_CAPS_RIP_INVALID) && family != 0x10,
		[IBS_HAS_BRANCH_TARGET] = caps & IBS_CAPS_BRANCH_TARGET,
		[IBS_HAS_RESYNC] = k10 || family == 0x14 || first_bulldozer,
		[IBS_HAS_MICROCODE] = excavator_or_zen,
		[IBS_HAS_FUSED_BRANCH] = caps & IBS_CAPS_FUSED_BRANCH,
		[IBS_HAS_L1_DTLB] = true,
		[IBS_HAS_L1_DTLB_1G] = family != 0x14,
		[IBS_HAS_L2_DTLB] = !erratum_718,
		[IBS_HAS_L2_DTLB_1G] = !erratum_718 && family != 0x14,
		[IBS_HAS_DTLB_REFILL] = detail,
		[IBS_HAS_LOAD_CONFLICT] = k10 || first_bulldozer,
		[IBS_HAS_STORE_CONFLICT] = k10,
		[IBS_HAS_FORWARDING] = k10 || family == 0x14 || first_bulldozer || family == 0x16,
		[IBS_HAS_ACCESS_DETAIL] = detail,
		// Before Zen 4, a load from the own L3 looks like one from any cache of the node.
		[IBS_HAS_L3_MISS] = zen4 || family == 0x10 || first_bulldozer,
		[IBS_HAS_LOCAL_L3] = zen4 || family == 0x10 || first_bulldozer,
		[IBS_HAS_REMOTE] = !one_node,
		[IBS_HAS_HIT_STATE] = !one_node && !is_zen3(&cpu),
		[IBS_HAS_ZEN4] = zen4,
	};
	for (size_t feature = 0; feature < sizeof(has); feature++)
		cpu.features |= (uint32_t)has[feature] << feature;
	return cpu;
}

uint32_t ibs_usual_caps(unsigned family, unsigned model)
{
	if (family >= 0x1a)
		return 0x81bff;
	if (family == 0x19 && (model >> 4 == 1 || model >= 0x60))
		return 0xbff;
	if (family >= 0x17)
		return 0x3ff;
	return family == 0x10 ? 0x1f : family == 0x15 && model >= 0x60 ? 0x7ff : 0xff;
}

uint32_t ibs_features_without_physical(const struct ibs_cpu *cpu)
{
	uint32_t lost = BIT(IBS_HAS_FETCH_PHYSICAL) | BIT(IBS_HAS_PAGE_16K);
	if (cpu->caps & IBS_CAPS_ZEN4)
		lost |= BIT(IBS_HAS_DTLB_REFILL);
	if (cpu->caps & IBS_CAPS_PAGE_SIZE)
		lost |= BITS(IBS_HAS_L1_DTLB, IBS_HAS_L2_DTLB_1G);
	if (ibs_fetch_status_needs_physical(cpu))
		lost |= BITS(IBS_HAS_FETCH_STATUS, IBS_HAS_ITLB_REFILL);
	return cpu->features & ~lost;
}
