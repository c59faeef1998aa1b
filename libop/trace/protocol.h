// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The compact records that a stream is made of, whether the tracer or a saved trace yields them.
 * A record begins with a 32-bit word and is a multiple of 4 bytes long. The word is the number of
 * a block that ran, which is followed by the size of its data and by that data, laid out as its
 * definition says; or else WIRE_CONTROL plus a kind. The tracer includes this, and has no C
 * library.
 */
#pragma once

#include <stdint.h>

#define WIRE_CONTROL UINT32_C(0x80000000)
#define WIRE_ABSENT UINT32_MAX // an offset of something that is not sent

enum wire_want { // the same bits as enum oplens_want
	WIRE_ADDRESSES = 1,
	WIRE_LOADED_VALUES = 2,
	WIRE_STORED_VALUES = 4,
	WIRE_OBJECTS = 8,
};

// With the meaning of each one's arguments, and after a semicolon of its tail.
enum wire_kind {
	WIRE_DEFINE,	  // address, instructions, accesses, size of a run, wire_block flags; below
	WIRE_CUT,	  // address of a fault; the record of the block that it stopped
	WIRE_PROCESS,	  // process id; its name
	WIRE_THREAD,	  // key, thread id, process id, lowest and highest address of its stack
	WIRE_SPAWN,	  // key of the thread that the present one creates
	WIRE_THREAD_EXIT, // ; its name
	WIRE_FORK,	  // serial number
	WIRE_MARKER,	  // drmemtrace's kind and value
	WIRE_SIGNAL,	  // interrupted address, the handler's stack pointer, its stack's low end
	WIRE_SIGNAL_END,  //
	WIRE_MAP,	  // start, size, offset, inode, is executable, real time in ns; path
	WIRE_UNMAP,	  // start, size
	WIRE_ALLOCATE,	  // start, size; it follows the allocator's return
	WIRE_FREE,	  // start
	WIRE_UNFREE,	  // the thread's last block is not freed after all
	WIRE_REGION,	  // start, size of anonymous memory that the program mapped itself
	WIRE_KERNEL_READ, // start, size
	WIRE_KERNEL_WRITE, // start, size
	WIRE_UNKNOWN_CODE, // address; its bytes
	WIRE_NOTE,	   // ; a sentence for the session
	WIRE_KINDS,
};

enum { WIRE_ARGUMENTS = 6, WIRE_RUN_HEAD = 8 };

// Is followed by `arguments` 64-bit numbers, and a tail that is padded with zeros.
struct wire_control {
	uint32_t word;
	uint32_t arguments : 4, tail_size : 28;
};

static inline uint32_t wire_padded(uint32_t size)
{
	return (size + 3) & ~UINT32_C(3);
}

/*
 * The tail of a definition is its accesses, a byte for the length of each instruction, and the
 * code. Blocks are numbered from 0 as they are defined.
 */
enum wire_block {
	WIRE_ENDS_WITH_SP = 1, // a run's last 8 bytes are the stack pointer that it left, or 0
	WIRE_CONTINUES = 2,    // its first instruction was begun by the run before
};

struct wire_access {
	uint32_t address_at, value_at, old_at; // offsets in a run's data
	uint16_t size;
	uint8_t instruction;
	uint8_t is_store : 1, is_masked : 1; // a masked access that is off has the address 0
};

enum { WIRE_MOST_INSTRUCTIONS = 100, WIRE_MOST_ACCESSES = 4096 };

// The tracer's channel: a socket for turns, and a ring of buffers in shared memory.

enum wire_hook { // what a function does with its arguments
	HOOK_MALLOC = 1,
	HOOK_CALLOC,
	HOOK_REALLOC,
	HOOK_MEMALIGN,
	HOOK_POSIX_MEMALIGN,
	HOOK_FREE,
};

enum {
	WIRE_BUFFERS = 6,
	WIRE_BUFFER_FILL = 1 << 20,
	WIRE_BUFFER_SIZE = WIRE_BUFFER_FILL + (1 << 19), // with room for the longest record
	WIRE_MOST_HOOKS = 120,
};

// The tracer's first message. The answer is its own `stream` number, and the ring's descriptor.
struct wire_hello {
	uint32_t parent_stream, fork_serial; // 0 unless it was forked
};

/*
 * The tracer sends the length of each full buffer, and gets a byte when that is free again. Once
 * all are free, the hooks are those of the last code that it mapped.
 */
struct wire_ring {
	// The count of buffers sent << 32 | the length of the next so far, in case it sleeps or is
	// killed.
	uint64_t unsent;
	uint64_t hook_count;
	struct {
		uint64_t address, kind;
	} hooks[WIRE_MOST_HOOKS];
	_Alignas(4096) uint8_t buffers[WIRE_BUFFERS][WIRE_BUFFER_SIZE];
};
