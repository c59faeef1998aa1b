// SPDX-License-Identifier: GPL-2.0-or-later
/* The records of perf_event, from a live ring or a file, parsed in place. */
#pragma once

#include <linux/perf_event.h>

#include "libop/base/bytes.h"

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

struct sample {
	uint64_t id, ip, address, period, weight, data_source, physical_address, cgroup;
	const uint8_t *chain; // 8 bytes for each address or context marker
	size_t chain_length;
	const uint8_t *raw;
	size_t raw_size;
	uint64_t register_abi;
	const uint8_t *registers;
	const uint8_t *stack;
	size_t stack_size, stack_room; // bytes that are valid, and that the record has for them
};

struct record {
	uint32_t type;
	uint16_t misc;
	const struct stream_event *event;
	uint64_t time_ns;
	uint32_t pid, tid, cpu;
	union {
		struct sample sample;
		struct {
			uint64_t start, size, offset, device, inode, generation;
			const uint8_t *build_id;
			size_t build_id_size;
			const char *path;
			bool executable;
		} mmap;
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
// Copies it without the unused part of its stack dump, and returns the new size.
size_t record_compact(void *to, const void *bytes, const struct stream_event *event,
		      size_t most_stack);
