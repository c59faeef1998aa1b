// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Keeps Valgrind's own descriptors from being noticed.
 *
 * Valgrind puts them just above the soft limit, shows the program that number as its hard limit,
 * and refuses to change it. Here they go higher, and the program's limits are kept apart from the
 * real ones until an exec. Valgrind also has a copy of standard error, which would hold a pipe
 * open.
 */
#include <pub_tool_aspacemgr.h>
#include <pub_tool_guest.h>

#include "daemon/tracer/tracer.h"

// Valgrind's core has these, and its installed headers do not.
extern Int VG_(fd_soft_limit), VG_(fd_hard_limit);
extern struct {
	Int fd;
} VG_(log_output_sink);

// The kernel's table of descriptors grows to the highest in use, and each fork copies it.
enum { USUAL_CEILING = 1 << 16 };

static struct vki_rlimit limits, requested; // the program's

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
Int __wrap_vgPlain_getrlimit(Int resource, struct vki_rlimit *ret);
Int __wrap_vgPlain_getrlimit(Int resource, struct vki_rlimit *ret)
{
	if (system_call(__NR_getrlimit, resource, (Long)ret, 0, 0) < 0)
		return -1;
	if (resource == VKI_RLIMIT_NOFILE && !limits.rlim_max) {
		limits = *ret;
		ret->rlim_cur = VG_MIN(limits.rlim_max, VG_MAX(limits.rlim_cur, USUAL_CEILING));
	}
	return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void descriptors_apply_limit(void)
{
	VG_(fd_soft_limit) = (Int)VG_MIN(limits.rlim_cur, (UWord)VG_(fd_hard_limit));
}

void descriptors_before_exec(void)
{
	system_call(__NR_setrlimit, VKI_RLIMIT_NOFILE, (Long)&limits, 0, 0);
}

struct limit_call {
	Addr new, old; // 0 where there is none
};

static Bool is_usable(Addr address, UInt protection)
{
	return !address || VG_(am_is_valid_for_client)(address, sizeof(limits), protection);
}

// Both are 0 unless the call is a well-formed one about this process's limit on descriptors.
static struct limit_call as_limit_call(UInt number, const UWord *arguments)
{
	struct limit_call call = {0}, none = {0};
	if (number == __NR_getrlimit && (Int)arguments[0] == VKI_RLIMIT_NOFILE)
		call.old = arguments[1];
	else if (number == __NR_setrlimit && (Int)arguments[0] == VKI_RLIMIT_NOFILE)
		call.new = arguments[1];
	else if (number == __NR_prlimit64 && (Int)arguments[1] == VKI_RLIMIT_NOFILE &&
		 (!arguments[0] || (Long)arguments[0] == system_call(__NR_getpid, 0, 0, 0, 0)))
		call = (struct limit_call){arguments[2], arguments[3]};
	return is_usable(call.new, VKI_PROT_READ) && is_usable(call.old, VKI_PROT_WRITE) ? call
											 : none;
}

// Returns 0, or an errno that is negated.
static Long change_limits(void)
{
	if (requested.rlim_cur > requested.rlim_max)
		return -VKI_EINVAL;
	if (requested.rlim_max > limits.rlim_max) {
		// The real hard limit may be higher still. If the kernel lets us raise it, so may
		// the program.
		struct vki_rlimit real = {0};
		system_call(__NR_getrlimit, VKI_RLIMIT_NOFILE, (Long)&real, 0, 0);
		real.rlim_max = VG_MAX(real.rlim_max + 1, requested.rlim_max);
		Long result = system_call(__NR_setrlimit, VKI_RLIMIT_NOFILE, (Long)&real, 0, 0);
		if (result < 0)
			return result;
	}
	limits = requested;
	return 0;
}

// Valgrind may write the old limits over the new ones.
void descriptors_before_system_call(UInt number, const UWord *arguments)
{
	struct limit_call call = as_limit_call(number, arguments);
	if (call.new)
		requested = *(struct vki_rlimit *)call.new;
}

static void follow_standard_error(void)
{
	struct vki_stat ours = {0}, theirs = {0};
	system_call(__NR_fstat, VG_(log_output_sink).fd, (Long)&ours, 0, 0);
	system_call(__NR_fstat, 2, (Long)&theirs, 0, 0);
	if ((VKI_S_ISFIFO(ours.st_mode) || VKI_S_ISSOCK(ours.st_mode)) &&
	    ours.st_ino != theirs.st_ino) {
		system_call(__NR_close, VG_(log_output_sink).fd, 0, 0, 0);
		VG_(log_output_sink).fd = -1;
	}
}

void descriptors_after_system_call(ThreadId tid, UInt number, const UWord *arguments)
{
	if ((number == __NR_close && arguments[0] == 2) ||
	    (number == __NR_close_range && arguments[0] <= 2) ||
	    ((number == __NR_dup2 || number == __NR_dup3) && arguments[1] == 2))
		follow_standard_error();
	struct limit_call call = as_limit_call(number, arguments);
	if (!call.new && !call.old)
		return;
	struct vki_rlimit old = limits;
	Long result = call.new ? change_limits() : 0;
	if (call.old && !result)
		*(struct vki_rlimit *)call.old = old;
	descriptors_apply_limit();
	VG_(set_shadow_regs_area)
	(tid, 0, offsetof(VexGuestArchState, guest_RAX), sizeof(result), (UChar *)&result);
}
