// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The functions that the agent's hooks pass on to: for each name, the definition that the program
 * would have had without the agent. All are looked up at once, since a hook may first be called
 * where the loader must not be, as in a signal handler or the child of vfork.
 */
#pragma once

#include <errno.h>
#include <link.h>

#include "daemon/agent/agent.h"

// clang-format off
#define ALLOCATION(X) X(malloc) X(calloc) X(realloc) X(free) X(memalign) X(aligned_alloc) \
	X(posix_memalign) X(valloc) X(pvalloc) X(mmap) X(munmap) X(mremap) X(dlclose)
#define RESTRICTION(X) X(prctl) X(syscall) X(mlockall) X(setrlimit) X(prlimit) X(pthread_create)
#define EXECUTION(X) X(execve) X(execvpe) X(fexecve) X(execveat) X(posix_spawn) X(posix_spawnp) \
	X(system) X(popen)
#define WATCHING(X) X(sigaction) X(signal) X(sysv_signal) X(sigset) X(send) X(sendto) X(sendmsg) \
	X(sendmmsg) X(msgsnd)
#define PLAIN_NEW(X) X(_Znwm) X(_Znam) X(_ZnwmRKSt9nothrow_t) X(_ZnamRKSt9nothrow_t)
#define ALIGNED_NEW(X) X(_ZnwmSt11align_val_t) X(_ZnamSt11align_val_t) \
	X(_ZnwmSt11align_val_tRKSt9nothrow_t) X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define DELETE(X) X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm) X(_ZdaPvm) X(_ZdlPvRKSt9nothrow_t) \
	X(_ZdaPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) X(_ZdaPvSt11align_val_t) \
	X(_ZdlPvmSt11align_val_t) X(_ZdaPvmSt11align_val_t) \
	X(_ZdlPvSt11align_val_tRKSt9nothrow_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
#define FUNCTIONS(X) ALLOCATION(X) RESTRICTION(X) EXECUTION(X) WATCHING(X) PLAIN_NEW(X) \
	ALIGNED_NEW(X) DELETE(X)
#define AS_ID(name) NEXT_##name,
enum next { FUNCTIONS(AS_ID) NEXT_COUNT };
// clang-format on

// Every hooked function takes words and returns one.
typedef void *(*next_fn)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

// Declares and begins a hook by that shape, whatever libc's headers say of the name.
#define WORD_HOOK(name)                                                                    \
	EXPORT __typeof__(*(next_fn)0) hook_##name __asm__(#name);                         \
	void *hook_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, \
			  uintptr_t f)

#pragma GCC visibility push(hidden)
extern next_fn next[NEXT_COUNT];
extern _Atomic bool resolved;
extern bool allocator_is_libcs;
// As the loader opened them. Only the agent that watches has a decoder.
extern const char *agent_path, *libc_path, *decoder_path;
#pragma GCC visibility pop

// False while this thread is looking them up.
bool next_resolve(void);
// Whether the program has a definition of its own, which comes before our hook.
bool next_is_bypassed(const char *name);

// PROT_NONE also if the address is in none of its segments.
int image_protection_at(const struct dl_phdr_info *image, uintptr_t address);

static inline bool is_ready(void)
{
	return resolved || next_resolve();
}

static inline void *next_call(enum next id, const uintptr_t words[6])
{
	is_ready();
	return next[id](words[0], words[1], words[2], words[3], words[4], words[5]);
}

// Turns a result of arch_syscall into libc's.
static inline long with_errno(long result)
{
	if ((unsigned long)result <= -4096UL)
		return result;
	errno = (int)-result;
	return -1;
}
