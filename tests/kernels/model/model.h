// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A model of PMU hardware, inside the kernel and beneath its drivers. The stepper runs one real
 * instruction at each tick, and lets it stand for many. A vendor's file turns it into counts
 * and samples, in the registers that the drivers read.
 */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include <linux/ptrace.h>

#include "plant.h"

enum { CYCLES_AN_INSTRUCTION = 2, MOST_COUNTERS = 12, COUNTER_BITS = 48 };
#define COUNTER_MASK GENMASK_ULL(COUNTER_BITS - 1, 0)

struct instruction {
	u64 ip, address;
	u8 length, width;
	bool in_kernel, enters_kernel;
	bool loads, stores, locks;
	bool is_string;		       // its accesses are not modelled
	bool branches, returns, jumps; // the last is known once it has run
	struct plant code, data;
	struct pt_regs after;
};

enum event {
	EVENT_NONE,
	EVENT_CYCLES,
	EVENT_INSTRUCTIONS,
	EVENT_BRANCHES,
	EVENT_TAKEN_BRANCHES,
	EVENT_MISPREDICTED_BRANCHES,
	EVENT_LOADS,
	EVENT_STORES,
	EVENT_ACCESSES,
	EVENT_L1_MISSES, // these are of loads
	EVENT_L2_MISSES,
	EVENT_L3_MISSES,
	EVENT_TLB_WALKS,
	EVENT_LOAD_CYCLES,
	EVENTS
};

// An event select's event number and unit mask.
struct event_code {
	u16 code;
	enum event event;
};

// A counter that is running, as one instruction finds it.
struct counter {
	unsigned int index;
	u64 rate; // what the instruction adds
	u64 room; // until it overflows
	// True if it asks for an interrupt.
	bool (*add)(unsigned int index, u64 amount, const struct instruction *instruction);
};

struct cpu_model {
	const char *name;
	// Returns how many there are.
	unsigned int (*list_counters)(const struct instruction *instruction, struct counter *ret);
	unsigned int counters, fixed_counters; // as CPUID has them
	unsigned int version;		       // of the vendor's PMU architecture
	u32 ibs_caps;
	unsigned int pebs_format;
	bool is_hybrid; // CPUs with odd numbers are E-cores
};

// cpus.c
extern const struct cpu_model *cpu_model;
u64 *msr(u32 number);
bool is_e_core(void);
bool add_to_register(u32 number, u64 amount); // true if it overflows
u64 room_in_register(u32 number);

// decode.c
bool decode_instruction(struct pt_regs *regs, struct instruction *ret);

// stepper.c
void interrupt_kernel_if_due(void);

// truth.c
u64 event_rate(enum event event, const struct instruction *instruction);
enum event event_by_code(const struct event_code *codes, u16 code);
bool truth_watches(void);
void truth_add(const struct instruction *instruction, u64 times);

// amd.c and intel.c
unsigned int amd_list_counters(const struct instruction *instruction, struct counter *ret);
void amd_after_write(u32 number, u64 value);
unsigned int intel_list_counters(const struct instruction *instruction, struct counter *ret);

#endif
