// SPDX-License-Identifier: GPL-2.0-or-later
/* The tool's options, its place in Valgrind's core, and following a fork. */
#include <pub_tool_clientstate.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_libcproc.h>
#include <pub_tool_options.h>

#include "daemon/tracer/tracer.h"

enum { MARKER_SYSTEM_CALL = 25 };

#define SOCKET_OPTION "--socket="

UInt wants;
static const HChar *socket_path = "";

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names

// The optimiser drops loads whose results are unused, so a block is instrumented ahead of it.
IRSB *__real_do_iropt_BB(IRSB *block, UWord a, UWord b, UWord c, UWord d, UWord e);
IRSB *__wrap_do_iropt_BB(IRSB *block, UWord a, UWord b, UWord c, UWord d, UWord e);
IRSB *__wrap_do_iropt_BB(IRSB *block, UWord a, UWord b, UWord c, UWord d, UWord e)
{
	return __real_do_iropt_BB(instrument(block), a, b, c, d, e);
}

// Debug information is not read: it is not needed here, and some makes Valgrind give up.
ULong __wrap_vgPlain_di_notify_mmap(void);
ULong __wrap_vgPlain_di_notify_mmap(void)
{
	return 0;
}

// The tool is its own launcher, at the start and at each exec, and always uses Valgrind's files.
const HChar *__real_vgPlain_getenv(const HChar *name);
const HChar *__wrap_vgPlain_getenv(const HChar *name);
const HChar *__wrap_vgPlain_getenv(const HChar *name)
{
	return VG_STREQ(name, "VALGRIND_LAUNCHER") ? "/proc/thread-self/exe"
	       : VG_STREQ(name, "VALGRIND_LIB")	   ? NULL
						   : __real_vgPlain_getenv(name);
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static IRSB *leave_as_it_is(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
			    const VexGuestExtents *extents, const VexArchInfo *host,
			    IRType guest_word, IRType host_word)
{
	(void)closure;
	(void)layout;
	(void)extents;
	(void)host;
	(void)guest_word;
	(void)host_word;
	return block;
}

static Bool take_option(const HChar *option)
{
	const HChar *value = VG_(strchr)(option, '=');
	if (VG_(strstr)(option, SOCKET_OPTION) == option)
		socket_path = value + 1;
	else if (VG_(strstr)(option, "--wants=") == option)
		wants = VG_(strtoll10)(value + 1, NULL);
	else
		return VG_(strstr)(option, NAME_OPTION) == option;
	return True;
}

static void print_no_usage(void)
{
}

static const HChar *program_name(void)
{
	const HChar *slash = VG_(strrchr)(VG_(args_the_exename), '/');
	return slash ? slash + 1 : VG_(args_the_exename);
}

static void announce_process(void)
{
	const HChar *name = program_name();
	channel_connect();
	EMIT_WITH(WIRE_PROCESS, name, VG_(strlen)(name), VG_(getpid)());
}

// The child's reader waits for this record, and posix_spawn's parent waits for the child.
static void before_fork(ThreadId tid)
{
	threads_select(tid);
	EMIT(WIRE_FORK, channel_count_fork());
	channel_flush();
}

static void in_child(ThreadId tid)
{
	announce_process();
	threads_after_fork(tid);
}

static void before_system_call(ThreadId tid, UInt number, UWord *arguments, UInt count)
{
	(void)count;
	threads_select(tid);
	EMIT(WIRE_MARKER, MARKER_SYSTEM_CALL, number);
	memory_before_system_call(number, arguments);
	descriptors_before_system_call(number, arguments);
	stops_before_system_call(number, arguments);
}

static void after_system_call(ThreadId tid, UInt number, UWord *arguments, UInt count,
			      SysRes result)
{
	(void)count;
	memory_after_system_call(tid, number, arguments, result);
	descriptors_after_system_call(tid, number, arguments);
	stops_after_system_call(number, arguments);
}

static void begin(void)
{
	VG_(clo_vex_control).guest_chase = False;
	// Programs that go on after a fault, as garbage collectors do, need all registers right.
	VG_(clo_vex_control).iropt_register_updates_default = VexRegUpdAllregsAtMemAccess;
	system_call(__NR_prctl, VKI_PR_SET_NAME, (Long)program_name(), 0, 0);
	exec_pass_option(SOCKET_OPTION, channel_locate(socket_path));
	descriptors_apply_limit();
	announce_process();
	threads_init();
	memory_init();
	VG_(atfork)(before_fork, NULL, in_child);
}

static void end(Int status)
{
	(void)status;
	channel_flush();
}

static void describe(void)
{
	VG_(details_name)("oplens");
	VG_(details_description)("the tracer of operf --exact");
	VG_(details_copyright_author)("GPL-2.0-or-later");
	VG_(details_bug_reports_to)("the authors of oplens");
	VG_(details_avg_translation_sizeB)(300);
	VG_(basic_tool_funcs)(begin, leave_as_it_is, end);
	VG_(needs_command_line_options)(take_option, print_no_usage, print_no_usage);
	VG_(needs_syscall_wrapper)(before_system_call, after_system_call);
}

VG_DETERMINE_INTERFACE_VERSION(describe)
