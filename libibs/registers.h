// SPDX-License-Identifier: GPL-2.0-or-later
/* The fields of the IBS registers, and the steps of translation. Private to libibs. */
#pragma once

#include "libibs/ibs.h"

#define BIT(number) (UINT64_C(1) << (number))
#define BITS(low, high) ((BIT((high) - (low) + 1) - 1) << (low))

static inline uint64_t field(uint64_t word, uint64_t mask)
{
	return (word & mask) >> __builtin_ctzll(mask);
}

// IbsFetchCtl
#define FETCH_LATENCY BITS(32, 47)
#define FETCH_COMPLETE BIT(50)
#define FETCH_ICACHE_MISS BIT(51)
#define FETCH_PHYSICAL_VALID BIT(52)
#define FETCH_PAGE_SIZE BITS(53, 54)
#define FETCH_L1_TLB_MISS BIT(55)
#define FETCH_L2_TLB_MISS BIT(56)
#define FETCH_L2_MISS BIT(58)
#define FETCH_OP_CACHE_MISS BIT(60)
#define FETCH_L3_MISS BIT(61)
// IbsFetchExtdCtl
#define FETCH_REFILL_LATENCY BITS(0, 15)

// IbsOpData
#define OP_COMPLETION_TO_RETIRE BITS(0, 15)
#define OP_TAG_TO_RETIRE BITS(16, 31)
#define OP_RESYNC BIT(32)
#define OP_RETURN BIT(34)
#define OP_TAKEN BIT(35)
#define OP_MISPREDICTED BIT(36)
#define OP_BRANCH BIT(37)
#define OP_RIP_INVALID BIT(38)
#define OP_FUSED BIT(39)
#define OP_MICROCODE BIT(40)

// IbsOpData2
#define NB_SOURCE_LOW BITS(0, 2)
#define NB_REMOTE BIT(4)
#define NB_OWNED BIT(5)
#define NB_SOURCE_HIGH BITS(6, 7)

// IbsOpData3
#define LS_LOAD BIT(0)
#define LS_STORE BIT(1)
#define LS_L1_TLB_MISS BIT(2)
#define LS_L2_TLB_MISS BIT(3)
#define LS_L1_TLB_2M BIT(4)
#define LS_L1_TLB_1G BIT(5)
#define LS_PAGE_SIZE BITS(4, 5) // with IBS_CAPS_PAGE_SIZE
#define LS_L2_TLB_2M BIT(6)
#define LS_MISS BIT(7)
#define LS_MISALIGNED BIT(8)
#define LS_LOAD_CONFLICT BIT(9)
#define LS_STORE_CONFLICT BIT(10)
#define LS_FORWARDED BIT(11)
#define LS_FORWARD_CANCELLED BIT(12)
#define LS_WRITE_COMBINING BIT(13)
#define LS_UNCACHED BIT(14)
#define LS_LOCKED BIT(15)
#define LS_JOINED_MISS BIT(16)
#define LS_LINEAR_VALID BIT(17)
#define LS_PHYSICAL_VALID BIT(18)
#define LS_L2_TLB_1G BIT(19)
#define LS_L2_MISS BIT(20)
#define LS_PREFETCH BIT(21)
#define LS_WIDTH BITS(22, 25)
#define LS_MISS_LATENCY BITS(32, 47)
#define LS_REFILL_LATENCY BITS(48, 63)

// The errata of AMD's revision guides, by number.
static inline bool has_errata_1197_to_1347(const struct ibs_cpu *cpu)
{
	return cpu->family == 0x19 && cpu->model < 0x10;
}

static inline bool has_erratum_1293(const struct ibs_cpu *cpu, const struct ibs_op *op)
{
	return has_errata_1197_to_1347(cpu) && (op->data3 & (LS_PREFETCH | LS_JOINED_MISS));
}

static inline enum ibs_physical physical_state(bool is_valid, bool is_expected, uint64_t address)
{
	return is_valid			 ? IBS_PHYSICAL_VALID
	       : is_expected && !address ? IBS_PHYSICAL_CLEARED
					 : IBS_PHYSICAL_NONE;
}

bool ibs_fetch_status_needs_physical(const struct ibs_cpu *cpu);

// These clear what is reserved, invalid or unreliable. All that follows relies on that.
void ibs_mask_fetch(const struct ibs_cpu *cpu, struct ibs_fetch *fetch);
void ibs_mask_op(const struct ibs_cpu *cpu, struct ibs_op *op);

// Where a load that left the core was served from.
struct ibs_source {
	enum memory_level level; // LEVEL_UNKNOWN if it is not said
	bool said, remote, other_ccx;
	enum memory_snoop snoop;
};

struct ibs_source ibs_op_source(const struct ibs_cpu *cpu, const struct ibs_op *op);
enum memory_tlb ibs_op_tlb(const struct ibs_cpu *cpu, const struct ibs_op *op);
void ibs_translate_load_store(const struct ibs_cpu *cpu, const struct ibs_op *op,
			      struct ibs_sample *sample);
void ibs_translate_northbridge(const struct ibs_cpu *cpu, const struct ibs_op *op,
			       struct ibs_sample *sample);
struct memory_access ibs_op_access(const struct ibs_cpu *cpu, const struct ibs_op *op);
