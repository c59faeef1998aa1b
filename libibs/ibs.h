// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * AMD's instruction-based sampling: registers in, derived events and a memory access out.
 * Everything here is a pure function of the registers and of the CPU that they came from.
 */
#pragma once

#include <stddef.h>

#include "libibs/memory_access.h"

// What a derived event adds for a sample that it counts: 1, or one of the sample's cycle counts.
enum ibs_amount {
	IBS_ONE,
	IBS_TAG_CYCLES,
	IBS_COMPLETION_CYCLES,
	IBS_MISS_CYCLES,
	IBS_DTLB_CYCLES,
	IBS_FETCH_CYCLES = IBS_TAG_CYCLES,
	IBS_ITLB_CYCLES = IBS_COMPLETION_CYCLES,
};

// What some CPUs can report and others cannot.
enum ibs_feature {
	IBS_HAS_ALWAYS,
	IBS_HAS_FETCH_PHYSICAL,
	IBS_HAS_FETCH_STATUS,
	IBS_HAS_ICACHE_MISS,
	IBS_HAS_PAGE_16K,
	IBS_HAS_FETCH_L2_MISS,
	IBS_HAS_FETCH_ZEN4,
	IBS_HAS_ITLB_REFILL,
	IBS_HAS_RIP_INVALID,
	IBS_HAS_BRANCH_TARGET,
	IBS_HAS_RESYNC,
	IBS_HAS_MICROCODE,
	IBS_HAS_FUSED_BRANCH,
	IBS_HAS_L1_DTLB,
	IBS_HAS_L1_DTLB_1G,
	IBS_HAS_L2_DTLB,
	IBS_HAS_L2_DTLB_1G,
	IBS_HAS_DTLB_REFILL,
	IBS_HAS_LOAD_CONFLICT,
	IBS_HAS_STORE_CONFLICT,
	IBS_HAS_FORWARDING,
	IBS_HAS_ACCESS_DETAIL,
	IBS_HAS_L3_MISS,
	IBS_HAS_LOCAL_L3,
	IBS_HAS_REMOTE,
	IBS_HAS_HIT_STATE,
	IBS_HAS_ZEN4,
};

enum ibs_event {
#define IBS_EVENT(name, number, amount, feature, description) IBS_##name,
#include "events/ibs.def"
#undef IBS_EVENT
	IBS_EVENTS,
};

struct ibs_event_info {
	const char *name, *description;
	uint16_t number;
	enum ibs_amount amount;
	enum ibs_feature feature;
};

extern const struct ibs_event_info ibs_events[IBS_EVENTS];

// By name, in any case; IBS_EVENTS if there is none.
enum ibs_event ibs_event_named(const char *name);

static inline bool ibs_is_fetch_event(enum ibs_event event)
{
	return event < IBS_OP_ALL;
}

struct ibs_set {
	uint64_t words[(IBS_EVENTS + 63) / 64];
};

static inline void ibs_set_add(struct ibs_set *set, enum ibs_event event, bool condition)
{
	set->words[event / 64] |= condition * (UINT64_C(1) << event % 64);
}

static inline bool ibs_set_has(const struct ibs_set *set, enum ibs_event event)
{
	return set->words[event / 64] >> event % 64 & 1;
}

enum ibs_caps {
	IBS_CAPS_OLDEST = 0x7,
	IBS_CAPS_BRANCH_TARGET = 1 << 5,
	IBS_CAPS_RIP_INVALID = 1 << 7,
	IBS_CAPS_FUSED_BRANCH = 1 << 8,
	IBS_CAPS_FETCH_EXTENDED = 1 << 9,
	IBS_CAPS_OP_DATA4 = 1 << 10,
	IBS_CAPS_ZEN4 = 1 << 11,
	IBS_CAPS_PAGE_SIZE = 1 << 19,
};

struct ibs_cpu {
	uint32_t caps; // CPUID 0x8000001b
	unsigned family, model;
	uint32_t features; // a bit for each enum ibs_feature
};

struct ibs_cpu ibs_cpu_describe(uint32_t caps, unsigned family, unsigned model);
// The caps word of the usual CPU of a family and model, for when there is no sample to tell it.
uint32_t ibs_usual_caps(unsigned family, unsigned model);
// The features that remain when the kernel clears the physical address's valid bit.
uint32_t ibs_features_without_physical(const struct ibs_cpu *cpu);

static inline bool ibs_cpu_has(const struct ibs_cpu *cpu, enum ibs_feature feature)
{
	return cpu->features >> feature & 1;
}

struct ibs_fetch {
	uint64_t control, linear, physical, extended;
};

struct ibs_op {
	uint64_t control, rip, data, data2, data3, linear, physical, target;
};

// These read perf's raw payload, a caps word and then registers. False if it is too short.
uint32_t ibs_payload_caps(const uint8_t *payload, size_t size);
bool ibs_read_fetch(const uint8_t *payload, size_t size, struct ibs_fetch *ret);
bool ibs_read_op(const uint8_t *payload, size_t size, struct ibs_op *ret);

enum ibs_physical {
	IBS_PHYSICAL_NONE,    // nothing shows that an address was translated
	IBS_PHYSICAL_VALID,   // the sample says that one was
	IBS_PHYSICAL_CLEARED, // one should have been, but it and its valid bit are zeros
};

struct ibs_sample {
	struct ibs_set events;
	uint32_t cycles[IBS_DTLB_CYCLES]; // by enum ibs_amount, less 1
	struct memory_access access;	  // its traits are 0 if there was none
	uint64_t branch_target;		  // 0 if there is none
	enum ibs_physical physical;
};

// False if the sample is to be dropped, since it names no valid instruction.
bool ibs_translate_fetch(const struct ibs_cpu *cpu, struct ibs_fetch fetch, struct ibs_sample *ret);
bool ibs_translate_op(const struct ibs_cpu *cpu, struct ibs_op op, struct ibs_sample *ret);
