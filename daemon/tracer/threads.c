// SPDX-License-Identifier: GPL-2.0-or-later
/* Which thread runs, and the signals that it gets. */
#include <pub_tool_libcassert.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_libcproc.h>
#include <pub_tool_mallocfree.h>

#include "daemon/tracer/tracer.h"

enum { MARKER_SIGNAL, MARKER_SIGNAL_END, MARKER_TIME, MARKER_CPU, MARKER_SIGNAL_NUMBER = 40 };
#define SECONDS_FROM_1601 11644473600ULL

static struct thread {
	Int tid; // 0 until it has run
	// A signal whose handler has not begun, so that its stack pointer is not known yet.
	Int signal;
	Addr interrupted;
} * threads;
static ThreadId selected;
static Bool is_last_place; // in Valgrind's table, of the thread that is being created

ULong real_time_ns(void)
{
	struct vki_timespec now = {0};
	system_call(__NR_clock_gettime, VKI_CLOCK_REALTIME, (Long)&now, 0, 0);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void mark_time(void)
{
	UInt cpu = 0;
	system_call(__NR_getcpu, (Long)&cpu, 0, 0, 0);
	EMIT(WIRE_MARKER, MARKER_TIME, real_time_ns() / 1000 + SECONDS_FROM_1601 * 1000000);
	EMIT(WIRE_MARKER, MARKER_CPU, cpu);
}

void threads_select(ThreadId tid)
{
	if (tid == selected || !threads[tid].tid)
		return;
	selected = tid;
	Addr top = VG_(thread_get_stack_max)(tid) + 1;
	EMIT(WIRE_THREAD, tid, threads[tid].tid, VG_(getpid)(),
	     top - VG_(thread_get_stack_size)(tid), top);
	mark_time();
}

static void begin_thread(ThreadId tid)
{
	static Bool has_begun;
	if (!has_begun) {
		exec_begin_program(VG_(get_SP)(tid));
		stops_begin_program();
	}
	has_begun = True;
	threads[tid] = (struct thread){.tid = VG_(gettid)()};
	memory_begin_thread(tid);
}

void threads_after_fork(ThreadId tid)
{
	threads[tid].tid = VG_(gettid)();
	selected = VG_INVALID_THREADID;
	threads_select(tid);
}

static void begin_handler(ThreadId tid)
{
	struct thread *thread = &threads[tid];
	if (!thread->signal)
		return;
	Addr sp = VG_(get_SP)(tid), low = VG_(thread_get_altstack_min)(tid);
	EMIT(WIRE_MARKER, MARKER_SIGNAL, thread->interrupted);
	EMIT(WIRE_MARKER, MARKER_SIGNAL_NUMBER, thread->signal);
	EMIT(WIRE_SIGNAL, thread->interrupted, sp,
	     sp - low < VG_(thread_get_altstack_size)(tid) ? low : 0);
	thread->signal = 0;
}

static void start_running(ThreadId tid, ULong blocks)
{
	(void)blocks;
	if (channel_has_turned() && tid == selected)
		mark_time();
	threads_select(tid);
	begin_handler(tid);
	channel_lend(tid);
}

static void stop_running(ThreadId tid, ULong blocks)
{
	(void)tid;
	(void)blocks;
	channel_take_back();
}

static void before_signal(ThreadId tid, Int number, Bool other_stack)
{
	(void)other_stack;
	channel_cut(VG_(get_IP)(tid), longest_run);
	threads_select(tid);
	begin_handler(tid);
	threads[tid].signal = number;
	threads[tid].interrupted = VG_(get_IP)(tid);
}

static void after_signal(ThreadId tid, Int number)
{
	(void)number;
	threads_select(tid);
	EMIT(WIRE_MARKER, MARKER_SIGNAL_END, 0);
	EMIT(WIRE_SIGNAL_END, 0);
}

static void before_creation(ThreadId parent, ThreadId child)
{
	if (parent == VG_INVALID_THREADID)
		return;
	is_last_place = child == VG_N_THREADS - 1;
	threads_select(parent);
	EMIT(WIRE_SPAWN, child);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names

// Valgrind crashes if its table is full, so the last place is refused as a limit on tasks would be.
typedef Long cloner(UWord start, UWord stack, UWord flags, UWord argument, UWord child_tid,
		    UWord parent_tid, UWord tls);
cloner __real_do_syscall_clone_amd64_linux, __wrap_do_syscall_clone_amd64_linux;
Long __wrap_do_syscall_clone_amd64_linux(UWord start, UWord stack, UWord flags, UWord argument,
					 UWord child_tid, UWord parent_tid, UWord tls)
{
	if (!is_last_place)
		return __real_do_syscall_clone_amd64_linux(start, stack, flags, argument, child_tid,
							   parent_tid, tls);
	channel_note(
		"Exact mode cannot follow more than %u threads at once, so process %d got EAGAIN for further ones; use fewer, or sample it without --exact.",
		VG_N_THREADS - 2, VG_(getpid)());
	return -VKI_EAGAIN;
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void end_thread(ThreadId tid)
{
	HChar path[48], name[16];
	if (!threads[tid].tid)
		return;
	VG_(sprintf)(path, "/proc/self/task/%d/comm", threads[tid].tid);
	Long fd = system_call(__NR_open, (Long)path, VKI_O_RDONLY, 0, 0);
	Long size = system_call(__NR_read, fd, (Long)name, sizeof(name), 0);
	system_call(__NR_close, fd, 0, 0, 0);
	threads_select(tid);
	EMIT_WITH(WIRE_THREAD_EXIT, name, size > 0 ? size - 1 : 0, 0);
	threads[tid].tid = 0;
	selected = VG_INVALID_THREADID;
}

void threads_init(void)
{
	threads = VG_(calloc)("oplens.threads", VG_N_THREADS, sizeof(*threads));
	VG_(track_pre_thread_first_insn)(begin_thread);
	VG_(track_start_client_code)(start_running);
	VG_(track_stop_client_code)(stop_running);
	VG_(track_pre_deliver_signal)(before_signal);
	VG_(track_post_deliver_signal)(after_signal);
	VG_(track_pre_thread_ll_create)(before_creation);
	VG_(track_pre_thread_ll_exit)(end_thread);
}
