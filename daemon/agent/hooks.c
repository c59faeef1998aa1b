// SPDX-License-Identifier: GPL-2.0-or-later
/* The hooks for allocation. Each passes on to whichever allocator comes next. */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "daemon/agent/next.h"
#include "daemon/agent/sparse.h"

static bool is_sparse;
// libc's allocator calls no hook, so for blocks that are not announced ours can just pass on.
static bool passes_on;
_Atomic uint32_t sparse_tags[SETS][WAYS];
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

static inline void write_record(struct agent_record *record, enum agent_kind kind,
				const void *address, size_t length, const struct caller *caller)
{
	// The first block tells which way it is.
	if (!is_sparse && header->is_sparse) {
		is_sparse = true;
		passes_on = allocator_is_libcs;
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
	ring_commit(record, false);
}

static void write_to_ring(enum agent_kind kind, const void *address, size_t length,
			  const struct caller *caller)
{
	struct agent_record *record = ring_begin();
	if (!record)
		return;
	write_record(record, kind, address, length, caller);
	ring_end();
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
	write_to_ring(kind, address, length, caller);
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
	if (!block && agent_gives_way(size))
		block = next[id](first, second, 0, 0, 0, 0);
	thread.last_block = block;
	if (outermost && block)
		announce(AGENT_ALLOCATE, block, size, &caller);
	leave(outermost);
	return block;
}

// Out of line, so that passing on saves no registers.
static __attribute__((noinline)) void *malloc_and_announce(size_t size, struct caller caller)
{
	return allocate(NEXT_malloc, size, 0, size, caller);
}

EXPORT void *malloc(size_t size)
{
	if (passes_on && !sparse_wants(size))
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
	int failure;
	do
		failure = (int)(intptr_t)next[NEXT_posix_memalign]((uintptr_t)ret, alignment, size,
								   0, 0, 0);
	while (failure == ENOMEM && agent_gives_way(size));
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
	if (!passes_on || sparse_holds(block))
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
	if (!block && agent_gives_way(size))
		block = next[NEXT_realloc]((uintptr_t)old, size, 0, 0, 0, 0);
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
	if (!is_ready())
		return (void *)with_errno(arch_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]));
	void *start = next_call(id, a);
	if (start == MAP_FAILED && errno == ENOMEM && id != NEXT_munmap &&
	    agent_gives_way(id == NEXT_mmap ? a[1] : a[2]))
		start = next_call(id, a);
	return start;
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
	is_ready();
	agent_join();
	sandbox_search_images();
	if (next_is_bypassed("malloc"))
		agent_report(COVERAGE_OWN_ALLOCATOR);
	if (!calls_begin())
		return;
	bool fits = !is_recording() || memory_fits(AGENT_SLOT_SIZE, memory_limit());
	calls_end();
	// If it has stepped aside within a hook, it could not give its memory back then.
	if (!fits || !is_recording())
		agent_step_aside(COVERAGE_MEMORY_LIMIT);
	else if (watch_start)
		watch_start();
}
