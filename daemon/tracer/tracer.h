// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The tracer is a Valgrind tool that only writes the records of libop/trace/protocol.h. Valgrind
 * runs one thread at a time, so nothing here is locked.
 */
#pragma once

#include <pub_tool_basics.h>
#include <pub_tool_libcbase.h>
#include <pub_tool_machine.h>
#include <pub_tool_threadstate.h>
#include <pub_tool_tooliface.h>
#include <pub_tool_vki.h>
#include <pub_tool_vkiscnums.h>

#include "libop/trace/protocol.h"

// Those of /proc/self are gone once the first thread has ended.
#define DESCRIPTORS "/proc/thread-self/fd/"

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define SIGNAL_BIT(number) (1UL << ((number)-1))

// While the program runs, these are in its thread's shadow registers.
struct shadow_state {
	Addr cursor, limit;
	Addr hook_sp; // the stack pointer on entry to an allocator, or else all ones
};

extern UInt wants; // enum wire_want

static inline Long system_call(Long number, Long a, Long b, Long c, Long d)
{
	register Long fourth __asm__("r10") = d;
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(fourth)
			 : "rcx", "r11", "memory");
	return number;
}

// channel.c. Without a reader, records are thrown away and the program runs on.

// Keeps hold of the reader's socket, and returns a path to it that holds after a change of user.
const HChar *channel_locate(const HChar *path);
// Whether that path is to hold in the next program too.
void channel_pass_on(Bool passes);
void channel_connect(void);
Bool channel_is_open(void);
// Before a fork; returns its serial number.
UInt channel_count_fork(void);
// The thread begins, or ceases, to run the program's code.
void channel_lend(ThreadId tid);
void channel_take_back(void);
void channel_emit(enum wire_kind kind, const ULong *arguments, UInt count, const void *tail,
		  UInt tail_size);
void channel_flush(void);
// Waits until the reader has taken everything. NULL if there is no reader.
const struct wire_ring *channel_drain(void);
// If the program's code was running, passes on its unfinished record, of at most `size` bytes.
void channel_cut(Addr fault, UInt size);
// Whether a buffer has been sent since the last call.
Bool channel_has_turned(void);

#define EMIT_WITH(kind, tail, tail_size, ...)                                                      \
	channel_emit(kind, (const ULong[]){__VA_ARGS__}, COUNT_OF(((ULong[]){__VA_ARGS__})), tail, \
		     tail_size)
#define EMIT(kind, ...) EMIT_WITH(kind, NULL, 0, __VA_ARGS__)

// A sentence for the session's notes.
void channel_note(const HChar *format, ...) PRINTF_CHECK(1, 2);

// descriptors.c

void descriptors_apply_limit(void);
void descriptors_before_exec(void);
void descriptors_before_system_call(UInt number, const UWord *arguments);
void descriptors_after_system_call(ThreadId tid, UInt number, const UWord *arguments);

// exec.c

#define NAME_OPTION "--argv0=" // it comes first, if at all

extern Bool exec_is_certain;
// Replaces an option of the tracer for the next programs, or removes it if the value is NULL.
void exec_pass_option(const HChar *prefix, const HChar *value);
// Before the program's first instruction, with its stack pointer.
void exec_begin_program(Addr sp);

// stops.c

void stops_begin_program(void);
void stops_before_system_call(UInt number, const UWord *arguments);
void stops_after_system_call(UInt number, const UWord *arguments);

// instrument.c

extern UInt longest_run; // of the records of all blocks so far
IRSB *instrument(IRSB *in);

// threads.c

void threads_init(void);
// Makes records be that thread's.
void threads_select(ThreadId tid);
void threads_after_fork(ThreadId tid);
ULong real_time_ns(void);

// memory.c

void memory_init(void);
void memory_before_system_call(UInt number, const UWord *arguments);
void memory_after_system_call(ThreadId tid, UInt number, const UWord *arguments, SysRes result);
void memory_begin_thread(ThreadId tid);
// 0 unless an allocator begins at the address.
enum wire_hook memory_hook_at(Addr address);
// The program's code calls these two.
void memory_enter_hook(UWord hook, Addr sp, UWord first, UWord second, UWord third);
void memory_leave_hook(Addr sp, Addr target, Addr result);
