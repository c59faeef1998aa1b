// SPDX-License-Identifier: GPL-2.0-or-later
/* The functions that the agent stands in for. Each passes on to whichever allocator comes next. */
#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/agent/agent.h"
#include "daemon/agent/sparse.h"

// clang-format off
#define C_FUNCTIONS(X) X(malloc) X(calloc) X(realloc) X(free) X(memalign) X(aligned_alloc) \
	X(posix_memalign) X(valloc) X(pvalloc) X(mmap) X(munmap) X(mremap) X(dlclose)
#define PLAIN_NEW(X) X(_Znwm) X(_Znam) X(_ZnwmRKSt9nothrow_t) X(_ZnamRKSt9nothrow_t)
#define ALIGNED_NEW(X) X(_ZnwmSt11align_val_t) X(_ZnamSt11align_val_t) \
	X(_ZnwmSt11align_val_tRKSt9nothrow_t) X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define DELETE(X) X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm) X(_ZdaPvm) X(_ZdlPvRKSt9nothrow_t) \
	X(_ZdaPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) X(_ZdaPvSt11align_val_t) \
	X(_ZdlPvmSt11align_val_t) X(_ZdaPvmSt11align_val_t) \
	X(_ZdlPvSt11align_val_tRKSt9nothrow_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
#define FUNCTIONS(X) C_FUNCTIONS(X) PLAIN_NEW(X) ALIGNED_NEW(X) DELETE(X)
#define AS_ID(name) NEXT_##name,
#define AS_TEXT(name) #name,
enum next { FUNCTIONS(AS_ID) NEXT_COUNT };
static const char *const names[] = { FUNCTIONS(AS_TEXT) };
// clang-format on

static next_fn next[NEXT_COUNT];
static _Atomic bool resolved;
static bool is_sparse;
// libc's allocator calls no hook, so for blocks that are not announced ours can step aside.
static bool is_libcs, steps_aside;
_Atomic uint32_t sparse_tags[SETS][WAYS];
static _Thread_local volatile bool resolving __attribute__((tls_model("initial-exec")));
static _Atomic bool reaches_hook[NEXT_COUNT]; // that operator calls malloc or free itself

// For what dlsym allocates before the real allocator is known. It is never given back.
static _Alignas(16) char early[64 << 10];
static _Atomic size_t early_used;

static void *allocate_early(size_t size)
{
	size_t start = size < sizeof(early)
			       ? atomic_fetch_add(&early_used, (size + 31) & ~(size_t)15)
			       : sizeof(early);
	return start + size < sizeof(early) ? early + start : NULL;
}

static bool is_early(const void *block)
{
	return (uintptr_t)block - (uintptr_t)early < sizeof(early);
}

// The entry of our own symbol table that the program binds to by that name, or NULL.
static ElfW(Sym) * own_symbol(const char *name, bool *defined)
{
	Dl_info ours, found;
	ElfW(Sym) *symbol = NULL;
	bool known = dladdr(names, &ours) &&
		     dladdr1(dlsym(RTLD_DEFAULT, name), &found, (void **)&symbol, RTLD_DL_SYMENT);
	*defined = known && symbol && symbol->st_shndx != SHN_UNDEF;
	return *defined && ours.dli_fbase == found.dli_fbase ? symbol : NULL;
}

/*
 * With no operator to pass on to, ours must not take the place of those that a plugin brings later.
 * The loader passes over a symbol without a value.
 */
static void withdraw(const char *name)
{
	bool defined;
	ElfW(Sym) *symbol = own_symbol(name, &defined);
	void *page =
		symbol ? (void *)((uintptr_t)&symbol->st_value & -(uintptr_t)getpagesize()) : NULL;
	if (!page || mprotect(page, 1, PROT_READ | PROT_WRITE) < 0)
		return;
	symbol->st_value = 0;
	mprotect(page, 1, PROT_READ);
}

// Once, at the program's first allocation or our constructor: before it can have a second thread.
static __attribute__((noinline)) void resolve(void)
{
	int saved = errno;
	resolving = true;
	for (enum next id = 0; id < NEXT_COUNT; id++)
		next[id] = (next_fn)dlsym(RTLD_NEXT, names[id]);
	for (enum next id = NEXT__Znwm; id < NEXT_COUNT; id++)
		if (!next[id])
			withdraw(names[id]);
	Dl_info allocator, libc;
	is_libcs = dladdr(next[NEXT_malloc], &allocator) && dladdr(gnu_get_libc_version, &libc) &&
		   allocator.dli_fbase == libc.dli_fbase;
	// A C program has no operators. The second call frees the message that says so.
	dlerror();
	dlerror();
	resolving = false;
	resolved = true;
	errno = saved;
}

static inline bool is_ready(void)
{
	if (!resolved && !resolving)
		resolve();
	return resolved;
}

static inline bool enter(void)
{
	bool outermost = !thread.busy;
	thread.busy = true;
	thread.hooks++;
	atomic_signal_fence(memory_order_seq_cst);
	return outermost;
}

static inline void leave(bool outermost)
{
	atomic_signal_fence(memory_order_seq_cst);
	thread.busy = !outermost;
}

static void write_record(enum agent_kind kind, const void *address, size_t length,
			 const struct caller *caller)
{
	struct agent_record *record = lane_begin();
	if (!record)
		return;
	// The first block tells which way it is.
	if (!is_sparse && lane_header()->is_sparse) {
		is_sparse = true;
		steps_aside = is_libcs;
		if (kind == AGENT_ALLOCATE && !sparse_admits(address, length))
			return;
	}
	record->kind = kind;
	record->address = (uintptr_t)address;
	record->length = length;
	if (caller)
		return walk_and_commit(record, *caller);
	record->size = kind == AGENT_UNMAP ? offsetof(struct agent_record, context)
					   : offsetof(struct agent_record, length);
	lane_commit(record, false);
}

// Memory is announced after it is had and before it is given up, so that times never overlap.
static inline void announce(enum agent_kind kind, const void *address, size_t length,
			    const struct caller *caller)
{
	if (is_sparse && (kind == AGENT_ALLOCATE ? !sparse_admits(address, length)
			  : kind == AGENT_FREE	 ? !sparse_releases(address)
						 : kind == AGENT_RESTORE))
		return;
	thread.is_writing = true;
	atomic_signal_fence(memory_order_seq_cst);
	write_record(kind, address, length, caller);
	atomic_signal_fence(memory_order_seq_cst);
	thread.is_writing = false;
}

static inline void *allocate(enum next id, uintptr_t first, uintptr_t second, size_t size,
			     struct caller caller)
{
	if (!is_ready())
		return allocate_early(size);
	bool outermost = enter();
	void *block = next[id](first, second, 0, 0, 0, 0);
	thread.last_block = block;
	if (outermost && block)
		announce(AGENT_ALLOCATE, block, size, &caller);
	leave(outermost);
	return block;
}

// Out of line, so that stepping aside saves no registers.
static __attribute__((noinline)) void *malloc_and_announce(size_t size, struct caller caller)
{
	return allocate(NEXT_malloc, size, 0, size, caller);
}

EXPORT void *malloc(size_t size)
{
	if (steps_aside && !sparse_wants(size))
		return next[NEXT_malloc](size, 0, 0, 0, 0, 0);
	return malloc_and_announce(size, CALLER());
}

EXPORT void *calloc(size_t count, size_t size)
{
	// libc calls this for each new thread, even for those that it makes for itself.
	if (watch_notice_threads)
		watch_notice_threads();
	return allocate(NEXT_calloc, count, size, count * size, CALLER());
}

EXPORT void *memalign(size_t alignment, size_t size)
{
	return allocate(NEXT_memalign, alignment, size, size, CALLER());
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
	return allocate(NEXT_aligned_alloc, alignment, size, size, CALLER());
}

EXPORT void *valloc(size_t size)
{
	return allocate(NEXT_valloc, size, 0, size, CALLER());
}

EXPORT void *pvalloc(size_t size)
{
	return allocate(NEXT_pvalloc, size, 0, size, CALLER());
}

EXPORT int posix_memalign(void **ret, size_t alignment, size_t size)
{
	if (!is_ready())
		return ENOMEM;
	bool outermost = enter();
	int failure =
		(int)(intptr_t)next[NEXT_posix_memalign]((uintptr_t)ret, alignment, size, 0, 0, 0);
	thread.last_block = failure ? NULL : *ret;
	if (outermost && !failure && *ret)
		announce(AGENT_ALLOCATE, *ret, size, (struct caller[]){CALLER()});
	leave(outermost);
	return failure;
}

static __attribute__((noinline)) void announce_and_free(void *block)
{
	if (!block || (!is_ready() && !next[NEXT_free]))
		return;
	bool outermost = enter();
	if (outermost && resolved)
		announce(AGENT_FREE, block, 0, NULL);
	next[NEXT_free]((uintptr_t)block, 0, 0, 0, 0, 0);
	thread.last_block = block;
	leave(outermost);
}

EXPORT void free(void *block)
{
	if (is_early(block))
		return;
	if (!steps_aside || sparse_holds(block))
		return announce_and_free(block);
	thread.last_block = block;
	next[NEXT_free]((uintptr_t)block, 0, 0, 0, 0, 0);
}

EXPORT void *realloc(void *old, size_t size)
{
	if (is_early(old) || !is_ready()) {
		void *block = allocate(NEXT_malloc, size, 0, size, CALLER());
		size_t most = old ? early + sizeof(early) - (char *)old : 0;
		return block && old ? memmove(block, old, size < most ? size : most) : block;
	}
	bool outermost = enter();
	if (outermost && old)
		announce(AGENT_FREE, old, 0, NULL);
	void *block = next[NEXT_realloc]((uintptr_t)old, size, 0, 0, 0, 0);
	if (outermost && block)
		announce(AGENT_ALLOCATE, block, size, (struct caller[]){CALLER()});
	else if (outermost && old && size)
		announce(AGENT_RESTORE, old, 0, NULL);
	leave(outermost);
	return block;
}

// An allocator may call these while we are still looking for it.
static void *call_mapping(enum next id, long number, const uintptr_t a[6])
{
	return is_ready() ? next[id](a[0], a[1], a[2], a[3], a[4], a[5])
			  : (void *)syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

EXPORT void *mmap(void *wanted, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *start =
		call_mapping(NEXT_mmap, SYS_mmap,
			     (uintptr_t[]){(uintptr_t)wanted, size, protection, flags, fd, offset});
	if (thread.busy || !resolved || start == MAP_FAILED)
		return start;
	thread.busy = true;
	if (flags & MAP_ANONYMOUS)
		announce(AGENT_MAP, start, size, (struct caller[]){CALLER()});
	else if (flags & MAP_FIXED)
		announce(AGENT_UNMAP, start, size, NULL);
	leave(true);
	return start;
}

EXPORT void *mmap64(void *wanted, size_t size, int protection, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));

EXPORT int munmap(void *start, size_t size)
{
	if (!thread.busy && resolved) {
		thread.busy = true;
		announce(AGENT_UNMAP, start, size, NULL);
		leave(true);
	}
	return (int)(intptr_t)call_mapping(NEXT_munmap, SYS_munmap,
					   (uintptr_t[6]){(uintptr_t)start, size});
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, ...)
{
	va_list more;
	va_start(more, flags);
	uintptr_t wanted = flags & MREMAP_FIXED ? va_arg(more, uintptr_t) : 0;
	va_end(more);
	void *start = call_mapping(NEXT_mremap, SYS_mremap,
				   (uintptr_t[6]){(uintptr_t)old, old_size, size, flags, wanted});
	if (thread.busy || !resolved || start == MAP_FAILED)
		return start;
	thread.busy = true;
	announce(AGENT_UNMAP, old, old_size, NULL);
	announce(AGENT_REMAP, start, size, (struct caller[]){CALLER()});
	leave(true);
	return start;
}

EXPORT int dlclose(void *library)
{
	is_ready();
	int result = (int)(intptr_t)next[NEXT_dlclose]((uintptr_t)library, 0, 0, 0, 0, 0);
	generation++;
	return result;
}

/*
 * jemalloc and tcmalloc have operators that never call malloc. No flag is held across the call,
 * since it may throw; the count of hooks tells whether it went through one.
 */
static inline void *operator_new(enum next id, size_t size, uintptr_t second, uintptr_t third,
				 struct caller caller)
{
	if (!is_ready() || !next[id])
		return id >= NEXT__ZnwmSt11align_val_t ? aligned_alloc(second, size) : malloc(size);
	if (reaches_hook[id])
		return next[id](size, second, third, 0, 0, 0);
	uint64_t before = thread.hooks;
	void *block = next[id](size, second, third, 0, 0, 0);
	if (thread.last_block == block && thread.hooks != before) {
		reaches_hook[id] = block;
		return block;
	}
	bool outermost = enter();
	if (outermost && block)
		announce(AGENT_ALLOCATE, block, size, &caller);
	leave(outermost);
	return block;
}

static inline void operator_delete(enum next id, void *block, uintptr_t second, uintptr_t third)
{
	if (!is_ready() || !next[id])
		return free(block);
	if (!reaches_hook[id] && block) {
		bool outermost = enter();
		if (outermost)
			announce(AGENT_FREE, block, 0, NULL);
		leave(outermost);
		thread.last_block = NULL;
	}
	next[id]((uintptr_t)block, second, third, 0, 0, 0);
	if (block && thread.last_block == block && !reaches_hook[id])
		reaches_hook[id] = true;
}

#define DEFINE_NEW(name)                                                         \
	EXPORT void *name(size_t size, uintptr_t second, uintptr_t third);       \
	void *name(size_t size, uintptr_t second, uintptr_t third)               \
	{                                                                        \
		return operator_new(NEXT_##name, size, second, third, CALLER()); \
	}
#define DEFINE_DELETE(name)                                               \
	EXPORT void name(void *block, uintptr_t second, uintptr_t third); \
	void name(void *block, uintptr_t second, uintptr_t third)         \
	{                                                                 \
		operator_delete(NEXT_##name, block, second, third);       \
	}

PLAIN_NEW(DEFINE_NEW)
ALIGNED_NEW(DEFINE_NEW)
DELETE(DEFINE_DELETE)

// Joins even if nothing is ever allocated, so that operf knows that the agent was there.
__attribute__((constructor)) static void start(void)
{
	bool defined;
	is_ready();
	bool outermost = enter();
	if (lane_begin() && !own_symbol("malloc", &defined) && defined)
		lane_report(TROUBLE_OWN_ALLOCATOR);
	leave(outermost);
}
