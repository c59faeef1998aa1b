// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What the agent, preloaded into a program, shares with operf: one memory file, made of a header
 * and slots. Each thread writes records into a slot of its own, its ring. Each process has one
 * more slot, in which operf publishes unwind rules. A thread that is watched for wasted accesses
 * also has a post in the header, where it says what it wants of the perf events that operf holds
 * for it. Neither side trusts what the other wrote.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "libop/attribute/coverage.h"
#include "libop/stream/waste_kind.h"

// "N:PATH": the seccomp filters that operf itself is under, and the path of the file.
#define AGENT_VARIABLE "OPLENS_AGENT"
#define AGENT_MEMORY "oplens-agent" // its name
#define AGENT_MAGIC UINT64_C(0x32746e656761706f)

enum {
	AGENT_SLOTS = 8191,
	AGENT_SLOT_SIZE = 1 << 20, // the header's too
	AGENT_MOST_FRAMES = 1024,
	AGENT_MOST_STACK = 32 << 10,
	AGENT_WATCHES = 4,
	AGENT_POSTS = 3968,
	AGENT_KNOWN_IMAGES = 1024,
	AGENT_SHARE_OF_LIMIT = 64, // the agent takes no more than 1/64 of a limit on memory
	// glibc keeps this one for setuid in threads, and lets no program handle, block or await
	// it.
	AGENT_SIGNAL = 33,
	AGENT_SHOTS = 64, // the traps that a watchpoint may make before operf has heard of them
};

// Every system call that the agent may make once it has started.
static const uint16_t agent_calls[] = {SYS_access,
				       SYS_clock_gettime,
				       SYS_close,
				       SYS_futex,
				       SYS_getpid,
				       SYS_gettid,
				       SYS_madvise,
				       SYS_membarrier,
				       SYS_mmap,
				       SYS_mprotect,
				       SYS_mremap,
				       SYS_munmap,
				       SYS_nanosleep,
				       SYS_newfstatat,
				       SYS_openat,
				       SYS_pread64,
				       SYS_prlimit64,
				       SYS_process_vm_readv,
				       SYS_remap_file_pages,
				       SYS_rt_sigaction,
				       SYS_rt_sigreturn,
				       SYS_sigaltstack,
				       SYS_tgkill};

enum slot_state { SLOT_FREE, SLOT_CLAIMED, SLOT_RING, SLOT_RULES };

struct agent_slot {
	_Alignas(64) _Atomic uint64_t head; // bytes written, ever
	_Atomic uint64_t tail;		    // bytes read
	_Atomic uint32_t state;
	uint32_t pid;
	uint64_t claimed_ns;
	_Atomic bool is_writing; // the ring's thread is using the agent's mappings
	// In a slot for rules: how much of the process is recorded, and since when.
	_Atomic uint32_t coverage;
	uint64_t coverage_ns;
};

// Only operf frees a post. Before it frees one that is SILENCED, no signal is on its way.
enum post_state { POST_FREE, POST_CLAIMED, POST_OPEN, POST_ENDED, POST_SILENCED };

#define AIM_WRITES_ONLY (UINT64_C(1) << 63)

// The thread fills in its wishes and then adds to `asked`; operf copies that to `answered`.
struct agent_post {
	_Alignas(64) _Atomic uint32_t state;
	_Atomic uint32_t asked, answered; // the latter is a futex
	uint32_t pid, tid;
	uint32_t ticks;	  // when it changes, the clock is started for one more tick,
	float tick_share; // after that share of its period
	bool wants_watchpoints;
	_Atomic uint8_t ran_out; // a bit for each watchpoint that has used all its shots
	bool by_instructions;	 // from operf: `instructions` rests on a count, and not on a guess
	uint64_t claimed_ns;
	uint64_t aims[AGENT_WATCHES];  // the address of a byte, or 0 for none
	uint32_t traps[AGENT_WATCHES]; // ever
	// From operf: the bytes that the thread has written, if that can be known.
	uint64_t written;
	// From operf: the instructions that the next tick stands for. The tick takes them.
	_Atomic uint64_t instructions;
	uint32_t outputs; // when it changes, operf reads `written` afresh
	// operf's descriptors, whose numbers the signals carry; -1 for none.
	int clock_fd, watch_fds[AGENT_WATCHES];
};

// How to sample for wasted accesses.
struct agent_watching {
	uint32_t kinds; // enum waste_kind
	uint64_t period_ns;
	double tolerance;
	_Atomic uint32_t unserved;		    // threads that found no free post, or no memory
	_Atomic uint32_t bell;			    // a futex: 0 while operf waits to be called
	_Atomic uint64_t calling[AGENT_POSTS / 64]; // a bit for each post that has changed
	struct agent_post posts[AGENT_POSTS];
};

struct agent_header {
	uint64_t magic;
	uint64_t pid_namespace, time_namespace; // operf's, in which alone ids and clocks agree
	_Atomic uint32_t closed;
	_Atomic uint32_t bell;	       // a futex: 0 while operf waits to be called
	_Atomic uint32_t answers;      // to the bell, ever
	_Atomic uint32_t strangers;    // forked processes that could not show those namespaces
	_Atomic uint32_t slots_in_use; // none beyond these
	bool is_sparse;		       // only some heap blocks are to be announced
	_Atomic bool is_stalled;       // an agent has waited in vain, and operf has not run since
	// Hashes of images whose code has been searched, with what was found in the lowest bits.
	_Atomic uint64_t known_images[AGENT_KNOWN_IMAGES];
	struct agent_watching watching;
	struct agent_slot slots[AGENT_SLOTS];
};

_Static_assert(sizeof(struct agent_header) <= AGENT_SLOT_SIZE, "the header takes one slot's room");

enum agent_kind {
	AGENT_PADDING, // up to the end of the ring
	AGENT_ALLOCATE,
	AGENT_FREE,
	AGENT_RESTORE, // the last block that this ring freed is live after all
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
