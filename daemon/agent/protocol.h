// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What the agent, preloaded into a program, shares with operf: one memory file, made of a header
 * and slots. Each thread writes records into a slot of its own, its lane. Each process has one
 * more slot, in which operf publishes unwind rules. Neither side trusts what the other wrote.
 */
#pragma once

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define AGENT_VARIABLE "OPLENS_AGENT" // the path of the file
#define AGENT_MAGIC UINT64_C(0x31746e656761706f)

enum {
	AGENT_SLOTS = 8191,
	AGENT_SLOT_SIZE = 1 << 20, // the header's too
	AGENT_MOST_FRAMES = 1024,
	AGENT_MOST_STACK = 32 << 10,
	AGENT_WATCHES = 4,
};

enum slot_state { SLOT_FREE, SLOT_CLAIMED, SLOT_LANE, SLOT_RULES };

// What kept a process from being recorded whole.
enum agent_trouble { TROUBLE_OWN_ALLOCATOR = 1, TROUBLE_GAVE_UP = 2 };

struct agent_slot {
	_Alignas(64) _Atomic uint64_t head; // bytes written, ever
	_Atomic uint32_t state, trouble;
	uint32_t pid;
	uint64_t claimed_ns;
	_Alignas(64) _Atomic uint64_t tail; // bytes read
};

// How to sample for wasted accesses, and what went wrong with that.
struct agent_watching {
	uint32_t kinds; // enum waste_kind
	bool by_instructions;
	uint64_t period_ns;
	double tolerance;
	_Atomic int failure; // an errno
	_Atomic bool has_fewer, has_none;
};

static inline struct perf_event_attr agent_watchpoint(uint64_t address, bool writes_only)
{
	return (struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
					.size = sizeof(struct perf_event_attr),
					.sample_period = 1,
					.disabled = 1,
					.exclude_kernel = 1,
					.exclude_hv = 1,
					.remove_on_exec = 1,
					.bp_type = writes_only ? HW_BREAKPOINT_W : HW_BREAKPOINT_RW,
					.bp_addr = address,
					.bp_len = HW_BREAKPOINT_LEN_1};
}

struct agent_header {
	uint64_t magic;
	uint64_t pid_namespace; // operf's, in which alone process ids agree
	uint32_t reader;	// its process id
	_Atomic uint32_t closed;
	_Atomic uint32_t bell;	       // a futex: 0 while operf waits to be called
	_Atomic uint32_t slots_in_use; // none beyond these
	bool is_sparse;		       // only some heap blocks are to be announced
	struct agent_watching watching;
	struct agent_slot slots[AGENT_SLOTS];
};

_Static_assert(sizeof(struct agent_header) <= AGENT_SLOT_SIZE, "the header takes one slot's room");

enum agent_kind {
	AGENT_PADDING, // up to the end of the lane
	AGENT_ALLOCATE,
	AGENT_FREE,
	AGENT_RESTORE, // the last block that this lane freed is live after all
	AGENT_MAP,
	AGENT_UNMAP,
	AGENT_REMAP,	   // where what was just unmapped has moved to
	AGENT_OBSERVATION, // of a watched byte: the length is its weight, and the frames are as
			   // below
};

// How a context that comes with a record ends.
enum agent_ending {
	ENDING_KNOWN, // it came before, under the same hash
	ENDING_ROOT,
	ENDING_NO_RULE,
	ENDING_TOO_DEEP,
	ENDING_UNWOUND_BY_READER, // a struct agent_rest follows its frames
};

struct agent_record {
	uint32_t size; // in bytes, a multiple of 8; a free ends after its address
	uint8_t kind, ending;
	uint16_t frame_count;
	uint64_t time_ns;
	uint64_t address;
	uint64_t length;
	uint64_t context;  // a hash of the frames
	uint64_t frames[]; // return addresses, innermost first
};

// Where the agent's walk met an address that has no rule yet, and the stack from there on.
struct agent_rest {
	uint64_t pc, sp, fp, generation;
	uint64_t stack[];
};

enum agent_finding { FINDING_FIRST, FINDING_NEEDED, FINDING_WASTED, FINDING_NEARLY_WASTED };

// The access that a watch begins with, or its verdict. The values that were compared are not sent.
struct agent_observation {
	uint32_t tid;
	uint8_t watch, kind, finding, is_frame_slot;
	uint64_t instruction;
	uint64_t registers[17]; // after it, in DWARF's order
	uint64_t stack[];
};

enum agent_rule_kind { AGENT_RULE_SP = 1, AGENT_RULE_FP, AGENT_RULE_ROOT, AGENT_RULE_NONE };

union agent_rule {
	struct {
		int32_t cfa_offset;
		int16_t fp_offset; // from the CFA; 0 if it is unchanged
		uint16_t kind;
	};
	uint64_t bits;
};

// An open-addressed table. The rule is written first, and the key read before and after it.
struct agent_rule_entry {
	_Atomic uint64_t key, rule;
};

enum { AGENT_RULES = AGENT_SLOT_SIZE / sizeof(struct agent_rule_entry), AGENT_RULE_PROBES = 8 };

// The generation changes when a library is unloaded.
static inline uint64_t agent_rule_key(uint64_t return_address, uint64_t generation)
{
	return return_address ^ generation << 48;
}

static inline uint32_t agent_rule_home(uint64_t key)
{
	return key * 0x9e3779b97f4a7c15 >> 48;
}
