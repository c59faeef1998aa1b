// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The calling context of a hook. The agent reads no unwind information: it follows the rules that
 * operf has published, and where there is none yet it sends the rest of the stack instead, from
 * which operf both finishes that context and learns which rules to publish.
 */
#include <pthread.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "daemon/agent/agent.h"

enum { PAGES_TO_PROBE = 1 << 14 };

extern void *__libc_stack_end;

_Atomic uint64_t generation;

size_t read_safely(void *to, uintptr_t from, size_t size)
{
	struct iovec pages[AGENT_MOST_STACK / PAGE + 1];
	size_t count = 0;
	for (uintptr_t at = from, end; at < from + size; at = end) {
		end = MIN((at | (PAGE - 1)) + 1, from + size);
		pages[count++] = (struct iovec){(void *)at, end - at};
	}
	if (!calls_begin())
		return 0;
	long read = arch_syscall(SYS_process_vm_readv, arch_syscall(SYS_gettid),
				 &(struct iovec){to, size}, 1L, pages, count, 0L);
	calls_end();
	return MAX(read, 0);
}

// From the top down, so that the guard page under a stack is met soon.
static uintptr_t readable_down_to(uintptr_t low, uintptr_t high)
{
	char byte;
	while (high > low && read_safely(&byte, high - 1, 1))
		high = (high - 1) & -(uintptr_t)PAGE;
	return high;
}

/*
 * A thread's descriptor lies just above its stack. What lies beyond a page that cannot be read is
 * some other stack, such as a coroutine's, whose end is not known.
 */
static __attribute__((noinline)) void find_stack(uintptr_t sp)
{
	uintptr_t low = sp & -(uintptr_t)PAGE;
	if (!thread.stack_high) {
		bool first = (uint32_t)own_tid() == process->pid &&
			     (uintptr_t)__libc_stack_end - sp < (uintptr_t)PAGE * PAGES_TO_PROBE;
		thread.stack_low = thread.stack_high =
			first ? (uintptr_t)__libc_stack_end + 8 : (uintptr_t)pthread_self();
	}
	if (low < thread.stack_low && thread.stack_high - low < (uintptr_t)PAGE * PAGES_TO_PROBE)
		thread.stack_low = readable_down_to(low, thread.stack_low);
}

size_t copy_stack(void *to, uintptr_t sp)
{
	if (sp < thread.stack_low || !thread.stack_high)
		find_stack(sp);
	bool on_own_stack = sp >= thread.stack_low && sp < thread.stack_high;
	return read_safely(to, sp,
			   on_own_stack ? MIN(thread.stack_high - sp, AGENT_MOST_STACK)
					: AGENT_MOST_STACK);
}

static inline union agent_rule find_rule(const struct agent_rule_entry *rules, uint64_t key)
{
	for (uint32_t probe = 0, at = agent_rule_home(key); probe < AGENT_RULE_PROBES;
	     probe++, at++) {
		const struct agent_rule_entry *entry = &rules[at % AGENT_RULES];
		uint64_t found = atomic_load_explicit(&entry->key, memory_order_acquire);
		if (found == key) {
			union agent_rule rule = {
				.bits = atomic_load_explicit(&entry->rule, memory_order_acquire)};
			return atomic_load_explicit(&entry->key, memory_order_relaxed) == key
				       ? rule
				       : (union agent_rule){.bits = 0};
		}
		if (!found)
			break;
	}
	return (union agent_rule){.bits = 0};
}

static void add_rest(struct agent_record *record, struct caller at, bool on_own_stack,
		     uint64_t current)
{
	struct agent_rest *rest = (void *)(record->frames + record->frame_count);
	*rest = (struct agent_rest){at.pc, at.sp, at.fp, current};
	size_t size = AGENT_MOST_STACK;
	if (on_own_stack) {
		size = thread.stack_high - at.sp < size ? thread.stack_high - at.sp : size;
		// Not memcpy, which a sanitizer in the program would check.
		for (size_t i = 0; i < size / 8; i++)
			rest->stack[i] = ((const volatile uint64_t *)at.sp)[i];
	} else {
		size = read_safely(rest->stack, at.sp, size);
	}
	record->size += sizeof(*rest) + size / 8 * 8;
}

static inline uintptr_t word_at(uintptr_t address)
{
	return *(const uintptr_t *)address;
}

/*
 * How many outer frames of the last walk still have on the stack what led to them. These loads do
 * not wait for each other, as those of a walk do.
 */
static inline size_t count_intact(const struct path *path, uintptr_t sp)
{
	size_t count = 0;
	for (const struct path_frame *frame = path->frames;
	     count < path->count && frame->at.sp >= sp; count++, frame++)
		if (word_at(frame->at.sp - 8) != frame->at.pc ||
		    (frame->fp_slot && word_at(frame->fp_slot) != frame->at.fp))
			return count + 1; // it is only the way to this frame that changed
	return count;
}

// Puts the frames that were walked under the first `kept` of the last walk.
static inline void extend_path(struct path *path, size_t kept, size_t walked, uint64_t seed)
{
	struct path_frame *frames = path->frames;
	path->count = kept + walked;
	for (size_t i = kept; i < path->count; i++) {
		frames[i] = path->walked[--walked];
		uint64_t hash = i ? frames[i - 1].hash : seed;
		frames[i].hash = ((hash << 29 | hash >> 35) ^ frames[i].at.pc) * 0x9e3779b97f4a7c15;
		frames[i].needs_fp |= i && frames[i - 1].needs_fp && !frames[i].caller_fp_slot;
		if (i)
			frames[i - 1].fp_slot =
				frames[i - 1].needs_fp ? frames[i].caller_fp_slot : 0;
	}
}

// Walks until it meets the last walk. Leaves in `at` the frame that has no rule, if it ends so.
static inline enum agent_ending walk(struct path *path, struct caller *at, size_t *walked)
{
	const struct agent_rule_entry *rules = process->rules;
	size_t kept = count_intact(path, at->sp), count = 0;
	for (;;) {
		while (kept && path->frames[kept - 1].at.sp < at->sp)
			kept--;
		const struct path_frame *met = &path->frames[kept - (kept > 0)];
		if (kept && met->at.sp == at->sp && met->at.pc == at->pc &&
		    (!met->needs_fp || met->at.fp == at->fp) && kept + count <= AGENT_MOST_FRAMES)
			break;
		union agent_rule rule = find_rule(rules, agent_rule_key(at->pc, path->generation));
		*walked = count;
		if (!rule.kind)
			return ENDING_UNWOUND_BY_READER;
		uintptr_t cfa = (rule.kind == AGENT_RULE_FP ? at->fp : at->sp) + rule.cfa_offset,
			  fp_slot = rule.fp_offset <= -8 ? cfa + rule.fp_offset : 0;
		path->walked[count++] = (struct path_frame){.at = *at,
							    .caller_fp_slot = fp_slot,
							    .needs_fp = rule.kind == AGENT_RULE_FP};
		if (rule.kind >= AGENT_RULE_ROOT || cfa < at->sp + 8 || cfa > thread.stack_high ||
		    (fp_slot && fp_slot < at->sp) || count == AGENT_MOST_FRAMES) {
			path->ending = rule.kind == AGENT_RULE_ROOT ? ENDING_ROOT
				       : count == AGENT_MOST_FRAMES ? ENDING_TOO_DEEP
								    : ENDING_NO_RULE;
			kept = 0;
			break;
		}
		*at = (struct caller){word_at(cfa - 8), cfa, fp_slot ? word_at(fp_slot) : at->fp};
	}
	extend_path(path, kept, count, path->generation * 8 + path->ending);
	return path->ending;
}

void walk_and_commit(struct agent_record *record, struct caller at)
{
	if (at.sp < thread.stack_low || !thread.stack_high)
		find_stack(at.sp);
	struct path *path = thread.ring->path;
	const bool on_own_stack = at.sp >= thread.stack_low && at.sp < thread.stack_high;
	const uint64_t current = atomic_load_explicit(&generation, memory_order_relaxed);
	if (path->generation != current || path->ending == ENDING_TOO_DEEP)
		path->count = 0;
	path->generation = current;

	size_t count = 0;
	record->ending = on_own_stack ? walk(path, &at, &count) : ENDING_UNWOUND_BY_READER;
	if (record->ending == ENDING_UNWOUND_BY_READER) {
		for (size_t i = 0; i < count; i++)
			record->frames[i] = path->walked[i].at.pc;
		record->frame_count = count;
		record->size = sizeof(*record) + count * sizeof(uint64_t);
		add_rest(record, at, on_own_stack, current);
		ring_commit(record, false);
		return ring_bell();
	}
	uint64_t hash = record->context = path->frames[path->count - 1].hash;
	_Atomic uint64_t *seen = &process->seen[hash >> 32 & (SEEN_CONTEXTS - 1)];
	bool known = atomic_load_explicit(seen, memory_order_acquire) == hash;
	record->ending = known ? ENDING_KNOWN : record->ending;
	record->frame_count = count = known ? 0 : path->count;
	for (size_t i = 0; i < count; i++)
		record->frames[i] = path->frames[count - 1 - i].at.pc;
	record->size = sizeof(*record) + count * sizeof(uint64_t);
	// With one thread, nothing can have happened at the address since that thread's last
	// record.
	ring_commit(record, known && record->kind == AGENT_ALLOCATE && process->ring_count == 1);
	if (!known)
		atomic_store_explicit(seen, hash, memory_order_release);
}
