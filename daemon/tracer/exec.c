// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Following an exec, and starting a program as the kernel would. Valgrind gives it its path for
 * argv[0] and a library of its own in LD_PRELOAD; both are undone before its first instruction.
 */
#include <pub_tool_clientstate.h>
#include <pub_tool_libcfile.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_mallocfree.h>

#include "daemon/tracer/traceable.h"
#include "daemon/tracer/tracer.h"

extern UWord *VG_(client_auxv);
extern Int VG_(cl_cmdline_fd);
extern Int VG_(safe_fd)(Int fd);

#define PRELOAD "LD_PRELOAD="

Bool exec_is_certain;
static Bool is_in_exec;
static const HChar *given_name; // argv[0], if the program came by an exec and is no script

// Valgrind starts each next program with the options that it has listed.
void exec_pass_option(const HChar *prefix, const HChar *value)
{
	XArray *options = VG_(args_for_valgrind);
	for (Word i = VG_(sizeXA)(options); i--;) {
		const HChar *option = *(HChar **)VG_(indexXA)(options, i);
		if (VG_(strstr)(option, prefix) == option)
			VG_(removeIndexXA)(options, i);
	}
	if (!value)
		return;
	HChar *option = VG_(malloc)("oplens.option", VG_(strlen)(prefix) + VG_(strlen)(value) + 1);
	VG_(strcat)(VG_(strcpy)(option, prefix), value);
	VG_(insertIndexXA)(options, 0, &option);
}

static long read_at(int fd, void *buffer, size_t size, long offset)
{
	return system_call(__NR_pread64, fd, (Long)buffer, (Long)size, offset);
}

// Returns whether the program can be traced.
static Bool examine(const HChar *path, const HChar *name)
{
	struct vki_stat status = {0};
	if (system_call(__NR_stat, (Long)path, (Long)&status, 0, 0) < 0 ||
	    !VKI_S_ISREG(status.st_mode) || !(status.st_mode & 0111))
		return True; // the exec fails
	Int fd = (Int)system_call(__NR_open, (Long)path, VKI_O_RDONLY, 0, 0);
	const HChar *kind = untraceable_kind(
		read_at, fd, status.st_mode,
		system_call(__NR_getxattr, (Long)path, (Long) "security.capability", 0, 0) >= 0);
	HChar first = 0;
	read_at(fd, &first, 1, 0);
	system_call(__NR_close, fd, 0, 0, 0);
	exec_pass_option(NAME_OPTION, first == ELFMAG0 ? name : NULL);
	if (kind)
		channel_note("%s ran without the tracer, since it is %s program.", path, kind);
	return !kind;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names

Bool __wrap_vgPlain_should_we_trace_this_child(const HChar *path, const HChar **arguments);
Bool __wrap_vgPlain_should_we_trace_this_child(const HChar *path, const HChar **arguments)
{
	Bool traces = examine(path, arguments ? *arguments : NULL);
	channel_flush();
	traces &= channel_is_open();
	channel_pass_on(traces);
	is_in_exec = True;
	return traces;
}

// This is the last check of an exec that can fail.
SysRes __real_vgPlain_pre_exec_check(const HChar *path, Int *fd, Bool allows_setuid);
SysRes __wrap_vgPlain_pre_exec_check(const HChar *path, Int *fd, Bool allows_setuid);
SysRes __wrap_vgPlain_pre_exec_check(const HChar *path, Int *fd, Bool allows_setuid)
{
	SysRes result = __real_vgPlain_pre_exec_check(path, fd, allows_setuid);
	exec_is_certain = is_in_exec && !sr_isError(result);
	is_in_exec = False;
	if (exec_is_certain)
		descriptors_before_exec();
	return result;
}

// Its only use is to set VALGRIND_LIB for the next program.
HChar **__wrap_vgPlain_env_setenv(HChar ***environment);
HChar **__wrap_vgPlain_env_setenv(HChar ***environment)
{
	return *environment;
}

/*
 * The given name is written over the path on the program's stack, so the path is padded to be as
 * long. It gets a slash in any case, or Valgrind would look for it in PATH.
 */
void __real_vgPlain_split_up_argv(Int count, HChar **arguments);
void __wrap_vgPlain_split_up_argv(Int count, HChar **arguments);
void __wrap_vgPlain_split_up_argv(Int count, HChar **arguments)
{
	__real_vgPlain_split_up_argv(count, arguments);
	const HChar *path = VG_(args_the_exename);
	if (!path || VG_(strstr)(arguments[1], NAME_OPTION) != arguments[1])
		return;
	given_name = arguments[1] + sizeof(NAME_OPTION) - 1;
	SizeT length = VG_(strlen)(path), needed = VG_(strlen)(given_name);
	if (needed >= VKI_PATH_MAX - 2)
		given_name = NULL;
	if (!given_name || (needed <= length && VG_(strchr)(path, '/')))
		return;
	SizeT padding = needed > length + 2 ? needed - length : 2;
	HChar *padded = VG_(malloc)("oplens.path", padding + length + 1);
	VG_(memset)(padded, '/', padding);
	VG_(strcpy)(padded + padding, path);
	*padded = *path == '/' ? '/' : '.';
	VG_(args_the_exename) = padded;
}

// Valgrind's stand-ins for two files of /proc would otherwise need a TMPDIR that can be written.
Int __wrap_vgPlain_mkstemp(const HChar *name, HChar *path);
Int __wrap_vgPlain_mkstemp(const HChar *name, HChar *path)
{
	Int fd = (Int)system_call(__NR_memfd_create, (Long)name, 0, 0, 0);
	*path = '\0';
	return fd < 0 ? -1 : VG_(safe_fd)(fd);
}

Int __real_vgPlain_unlink(const HChar *path);
Int __wrap_vgPlain_unlink(const HChar *path);
Int __wrap_vgPlain_unlink(const HChar *path)
{
	return *path ? __real_vgPlain_unlink(path) : 0;
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

// Valgrind has put its library first in the list, or else has added the variable.
static void remove_preload(HChar **environment)
{
	for (; *environment; environment++) {
		if (VG_(strstr)(*environment, PRELOAD) != *environment)
			continue;
		HChar *colon = VG_(strchr)(*environment, ':');
		if (colon) {
			*environment = colon + 1 - VG_(strlen)(PRELOAD);
			VG_(memcpy)(*environment, PRELOAD, VG_(strlen)(PRELOAD));
			continue;
		}
		// The auxiliary vector follows the environment, and ends with a pair of type 0.
		UWord *end = VG_(client_auxv);
		while (*end)
			end += 2;
		VG_(memmove)
		(environment, environment + 1, (Addr)(end + 2) - (Addr)(environment + 1));
		VG_(client_auxv)--;
		return;
	}
}

void exec_begin_program(Addr sp)
{
	Word count = *(Word *)sp;
	HChar **arguments = (HChar **)sp + 1;
	remove_preload(arguments + count + 1);
	if (!given_name)
		return;
	// It ends where the path did, since programs that set their titles rely on there being no
	// gap.
	*arguments += VG_(strlen)(*arguments) - VG_(strlen)(given_name);
	VG_(strcpy)(*arguments, given_name);
	system_call(__NR_ftruncate, VG_(cl_cmdline_fd), 0, 0, 0);
	VG_(lseek)(VG_(cl_cmdline_fd), 0, VKI_SEEK_SET);
	for (; *arguments; arguments++)
		VG_(write)(VG_(cl_cmdline_fd), *arguments, (Int)VG_(strlen)(*arguments) + 1);
}
