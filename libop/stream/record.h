// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A record is one thing that happened to a thread at some time: a sample, a mapping, a fork, an
 * allocation. It is all that a source hands to the recorder (see libop/attribute/recorder.h).
 *
 * Whatever perf_event has a record for keeps its PERF_RECORD_ type, whichever source saw it, and
 * record_parse makes those from the bytes of a ring or a file. Other sources fill in the struct
 * themselves. A record only borrows what it points to, for the length of the call that it is
 * passed to.
 */
#pragma once

#include <linux/perf_event.h>

#include "libop/arch/arch.h"
#include "libop/base/bytes.h"
#include "libop/stream/waste_kind.h"

// What a sample's raw data is.
enum sample_unit { UNIT_PLAIN, UNIT_IBS_FETCH, UNIT_IBS_OP };

// When a sample's registers were taken. Its call chain and stack bytes are always the interrupt's.
enum moment {
	MOMENT_SAME,	  // at the sampled instruction: the interrupt is the sample
	MOMENT_INTERRUPT, // later: IBS
	MOMENT_AFTER,	  // just after the sampled instruction ran: PEBS
	MOMENT_EITHER,	  // one of the last two, by the kernel's version and the CPU
};

// The moment of an event of the core PMU. AMD's precise events are IBS.
enum moment moment_of_event(const struct perf_event_attr *attr, bool amd);

// What records refer to: an event as it was opened.
struct stream_event {
	struct perf_event_attr attr;
	uint32_t index; // of the user's event; several attrs may serve one
	enum moment moment;
	bool at_switch; // its samples are the stacks of threads that are being switched out
	bool silent;	// its samples mean nothing
	bool foreign;	// its registers are another architecture's
};

// Why a source's own walk of a stack stopped.
enum frames_end {
	FRAMES_GO_ON, // the copy, if there is one, has the other callers
	FRAMES_AT_ROOT,
	FRAMES_NO_RULE,
	FRAMES_TOO_DEEP,
};

// Why a copy of a stack is no longer than it is.
enum copy_end {
	COPY_NONE,
	COPY_SHORT, // nothing more could be read
	COPY_FULL,  // it is as long as was asked for
	COPY_CUT,   // the rest was dropped under a backlog
};

/*
 * A thread's user stack: frames that the source has found itself, or registers and a copy for the
 * recorder to unwind, or some frames and then a copy for their callers. A zeroed one is empty.
 */
struct user_stack {
	const uint8_t *frames; // return addresses of 8 bytes, innermost first
	size_t frame_count;
	enum frames_end frames_end;
	enum copy_end copy_end;
	const uint8_t *copy; // from the stack pointer upward
	size_t copy_size;
	bool at_return;		    // the registers' program counter is a return address
	const struct arch *arch;    // NULL without registers
	struct registers registers; // last, since record_parse does not zero them
};

struct sample {
	uint64_t id, ip, address, period, weight, data_source, physical_address, cgroup;
	const uint8_t *chain; // the kernel's: 8 bytes for each address or context marker
	size_t chain_length;
	const uint8_t *raw;
	size_t raw_size;
	uint64_t register_abi;		 // these two are as perf_event has them,
	const uint8_t *packed_registers; // and `user` has them decoded
	struct user_stack user;
};

struct mmap_record {
	uint64_t start, size, offset, device, inode, generation;
	const uint8_t *build_id;
	size_t build_id_size;
	const char *path;
	bool executable;
};

enum heap_action {
	HEAP_ALLOCATE = 1,
	HEAP_FREE,
	HEAP_RESTORE, // the last block that this writer freed is live after all
	HEAP_MAP,
	HEAP_UNMAP,
	HEAP_REMAP, // where what was just unmapped has moved to
};

// A call of the allocator, or of mmap and its kin.
struct heap_change {
	uint64_t address, size;
	// Stands for a stack of ready frames in that process, so each needs to come only once.
	uint64_t stack_id;
	const struct user_stack *stack; // NULL if that id has come before
	uint32_t pid;
	uint16_t writer; // a small number that no other running thread has
	uint8_t action;	 // an enum heap_action
};

// An access to watched bytes.
struct observation {
	uint64_t watch; // the same for a first access and the one that ends its watch
	uint64_t instruction, address, weight;
	enum waste_kind kind;
	enum finding finding;
	bool is_frame_slot;
	const struct user_stack *stack; // with registers as they were after the instruction
};

// The types that perf_event has no record for.
enum record_type {
	RECORD_HEAP_CHANGES = 1 << 16, // many, in order, since there may be millions a second
	RECORD_OBSERVATION,
};

struct record {
	uint32_t type; // a PERF_RECORD_ or an enum record_type
	uint16_t misc;
	const struct stream_event *event;
	uint64_t time_ns;
	uint32_t pid, tid, cpu;
	union {
		struct sample sample;
		struct mmap_record mmap;
		struct {
			uint32_t pid, tid;
		} parent;
		struct {
			uint64_t id;
			const char *path;
		} cgroup;
		uint32_t other_tid; // of a switch: the thread that comes next, or came before
		const char *comm;
		uint64_t lost;
		struct {
			const struct heap_change *at;
			size_t count;
		} heap_changes;
		struct observation observation;
	};
};

#define CPU_UNKNOWN UINT32_MAX

static inline struct perf_event_header record_header(const void *bytes)
{
	struct perf_event_header header;
	memcpy(&header, bytes, sizeof(header));
	return header;
}

// These take a whole record, of as many bytes as its header says.

// The id of its event, found by the layout of `attr`; 0 if records carry none.
uint64_t record_id(const void *bytes, const struct perf_event_attr *attr);
// Its time, or 0.
uint64_t record_time(const void *bytes, const struct perf_event_attr *attr);
// False if it is malformed. Types that nothing uses parse to their common fields.
bool record_parse(const void *bytes, const struct stream_event *event, struct record *ret);
/*
 * Copies it without the unused part of its stack copy, and returns the new size. With `cuts`, all
 * but one word of that copy is left out, and it then parses as COPY_CUT.
 */
size_t record_compact(void *to, const void *bytes, const struct stream_event *event, bool cuts);
