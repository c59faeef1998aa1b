// SPDX-License-Identifier: GPL-2.0-or-later
/* Mappings, allocations, and what the kernel reads and writes. */
#include <pub_tool_aspacemgr.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_mallocfree.h>

#include "daemon/tracer/tracer.h"

#define NOT_IN_HOOK (~(Addr)0)

// The reader knows the symbols, and says where the allocators are.
static struct hook {
	Addr address;
	enum wire_hook kind;
} hooks[8 * WIRE_MOST_HOOKS];
static UInt hook_count;

// The outermost allocator that a thread is in.
static struct call {
	enum wire_hook hook;
	Addr return_address;
	UWord arguments[3];
} * calls;

static Addr hook_sp(ThreadId tid)
{
	Addr sp;
	VG_(get_shadow_regs_area)
	(tid, (UChar *)&sp, 1, offsetof(struct shadow_state, hook_sp), sizeof(sp));
	return sp;
}

static void set_hook_sp(ThreadId tid, Addr sp)
{
	VG_(set_shadow_regs_area)
	(tid, 1, offsetof(struct shadow_state, hook_sp), sizeof(sp), (UChar *)&sp);
}

void memory_begin_thread(ThreadId tid)
{
	set_hook_sp(tid, NOT_IN_HOOK);
}

enum wire_hook memory_hook_at(Addr address)
{
	for (UInt i = 0; i < hook_count; i++)
		if (hooks[i].address == address)
			return hooks[i].kind;
	return 0;
}

void memory_enter_hook(UWord hook, Addr sp, UWord first, UWord second, UWord third)
{
	ThreadId tid = VG_(get_running_tid)();
	if (hook_sp(tid) != NOT_IN_HOOK && sp <= hook_sp(tid))
		return;
	set_hook_sp(tid, sp);
	calls[tid] = (struct call){hook, *(Addr *)sp, {first, second, third}};
	// Now, before another thread can be given the same block.
	if ((hook == HOOK_FREE || hook == HOOK_REALLOC) && first)
		EMIT(WIRE_FREE, first);
}

void memory_leave_hook(Addr sp, Addr target, Addr result)
{
	ThreadId tid = VG_(get_running_tid)();
	const struct call *call = &calls[tid];
	const UWord *arguments = call->arguments;
	Bool returned = sp == hook_sp(tid) + sizeof(Addr) && target == call->return_address;
	set_hook_sp(tid, NOT_IN_HOOK);
	if (!returned || call->hook == HOOK_FREE)
		return;
	const UWord sizes[] = {[HOOK_MALLOC] = arguments[0],
			       [HOOK_CALLOC] = arguments[0] * arguments[1],
			       [HOOK_REALLOC] = arguments[1],
			       [HOOK_MEMALIGN] = arguments[1],
			       [HOOK_POSIX_MEMALIGN] = arguments[2]};
	if (call->hook == HOOK_POSIX_MEMALIGN)
		result = (Int)result ? 0 : *(Addr *)arguments[0];
	if (result)
		EMIT(WIRE_ALLOCATE, result, sizes[call->hook]);
	else if (call->hook == HOOK_REALLOC && arguments[0] && arguments[1])
		EMIT(WIRE_UNFREE, 0);
}

static void forget_hooks(Addr start, SizeT size)
{
	for (UInt i = hook_count; i--;)
		if (hooks[i].address - start < size)
			hooks[i] = hooks[--hook_count];
}

static void ask_for_hooks(Addr start, SizeT size)
{
	const struct wire_ring *ring = channel_drain();
	forget_hooks(start, size);
	for (UInt i = 0; ring && i < ring->hook_count && hook_count < COUNT_OF(hooks); i++)
		hooks[hook_count++] = (struct hook){ring->hooks[i].address, ring->hooks[i].kind};
}

static Int mapped_fd = -1; // within a call of mmap

void memory_before_system_call(UInt number, const UWord *arguments)
{
	mapped_fd = number == __NR_mmap ? (Int)arguments[4] : -1;
}

// Valgrind learns no names once the first thread has ended.
static const HChar *path_of(const NSegment *segment)
{
	static HChar path[VKI_PATH_MAX];
	const HChar *known = VG_(am_get_filename)(segment);
	if (known || segment->kind != SkFileC || mapped_fd < 0)
		return known;
	HChar link[48];
	VG_(sprintf)(link, DESCRIPTORS "%d", mapped_fd);
	Long size = system_call(__NR_readlink, (Long)link, (Long)path, sizeof(path) - 1, 0);
	if (size <= 0)
		return NULL;
	path[size] = 0;
	return path;
}

static void report_mapping(Addr start, SizeT size, Bool executable)
{
	const NSegment *segment = VG_(am_find_nsegment)(start);
	const HChar *path = segment ? path_of(segment) : NULL;
	if (!executable && !(wants & WIRE_OBJECTS))
		return;
	EMIT_WITH(WIRE_MAP, path, path ? VG_(strlen)(path) : 0, start, size,
		  path ? segment->offset + (start - segment->start) : 0, path ? segment->ino : 0,
		  executable, real_time_ns());
	if (!path || !executable)
		return;
	// Either way the reader opens the file at once, before the program can remove it.
	if (wants & WIRE_OBJECTS)
		ask_for_hooks(start, size);
	else
		channel_flush();
}

static void mapped(Addr start, SizeT size, Bool readable, Bool writable, Bool executable,
		   ULong debug_handle)
{
	(void)readable;
	(void)writable;
	(void)debug_handle;
	report_mapping(start, size, executable);
}

static void protected(Addr start, SizeT size, Bool readable, Bool writable, Bool executable)
{
	(void)readable;
	(void)writable;
	const NSegment *segment = VG_(am_find_nsegment)(start);
	if (executable && segment && segment->kind == SkFileC)
		report_mapping(start, size, True);
}

static void unmapped(Addr start, SizeT size)
{
	forget_hooks(start, size);
	EMIT(WIRE_UNMAP, start, size);
}

void memory_after_system_call(ThreadId tid, UInt number, const UWord *arguments, SysRes result)
{
	Bool maps = number == __NR_mmap && (arguments[3] & VKI_MAP_ANONYMOUS);
	if (!(wants & WIRE_OBJECTS) || sr_isError(result) || hook_sp(tid) != NOT_IN_HOOK ||
	    (!maps && number != __NR_mremap))
		return;
	const NSegment *segment = VG_(am_find_nsegment)(sr_Res(result));
	threads_select(tid);
	if (segment && segment->kind == SkFileC && !maps)
		report_mapping(sr_Res(result), arguments[2], False);
	else
		EMIT(WIRE_REGION, sr_Res(result), arguments[maps ? 1 : 2]);
}

static void kernel_reads(CorePart part, ThreadId tid, const HChar *what, Addr start, SizeT size)
{
	(void)part;
	(void)what;
	threads_select(tid);
	EMIT(WIRE_KERNEL_READ, start, size);
}

static void kernel_reads_text(CorePart part, ThreadId tid, const HChar *what, Addr start)
{
	Addr end = start;
	while (((end != start && end % VKI_PAGE_SIZE) ||
		VG_(am_is_valid_for_client)(end, 1, VKI_PROT_READ)) &&
	       *(const HChar *)end)
		end++;
	kernel_reads(part, tid, what, start, end + 1 - start);
}

static void kernel_wrote(CorePart part, ThreadId tid, Addr start, SizeT size)
{
	(void)part;
	threads_select(tid);
	EMIT(WIRE_KERNEL_WRITE, start, size);
}

void memory_init(void)
{
	calls = VG_(calloc)("oplens.calls", VG_N_THREADS, sizeof(*calls));
	VG_(track_new_mem_startup)(mapped);
	VG_(track_new_mem_mmap)(mapped);
	VG_(track_change_mem_mprotect)(protected);
	VG_(track_die_mem_munmap)(unmapped);
	if (!(wants & WIRE_ADDRESSES))
		return;
	VG_(track_pre_mem_read)(kernel_reads);
	VG_(track_pre_mem_read_asciiz)(kernel_reads_text);
	VG_(track_post_mem_write)(kernel_wrote);
}
