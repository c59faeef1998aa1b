// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A thread's ring in shared memory. Only that thread writes records and moves the head, and only
 * operf moves the tail. The release of the head in ring_commit pairs with its load in refresh (see
 * host/feed.c), and the release of the tail in advance there with its load in wait_for_room. No
 * record wraps around: where the largest might not fit, padding fills the ring to its end.
 */
#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "daemon/agent/agent.h"
#include "libop/base/clock.h"

enum {
	LARGEST_RECORD = sizeof(struct agent_record) + AGENT_MOST_FRAMES * 8 +
			 sizeof(struct agent_rest) + AGENT_MOST_STACK,
	BETWEEN_CHECKS = AGENT_SLOT_SIZE / 4,
	RINGS_TO_TRY = 8,
};

// The program goes on without operf if that reads nothing for 5 s, or does not run for 1 s.
enum { NAPS_UNREAD = 20000, NAPS_UNANSWERED = 4000 };

THREAD_LOCAL struct thread_state thread;

// There is no safe hook for the end of a thread, so a new one looks for a ring whose thread is
// gone.
static struct ring *reuse_ring(int tid)
{
	uint32_t count = process->ring_count;
	for (uint32_t i = 0; i < count && i < RINGS_TO_TRY; i++) {
		struct ring *ring = &process->rings[process->next_to_reuse++ % count];
		int owner = ring->tid;
		if (owner && arch_syscall(SYS_tgkill, process->pid, owner, 0) == -ESRCH &&
		    atomic_compare_exchange_strong(&ring->tid, &owner, tid))
			return ring;
	}
	return NULL;
}

static struct ring *add_ring(int tid)
{
	struct agent_slot *slot;
	bool fits = memory_fits(sizeof(struct path) + AGENT_SLOT_SIZE, memory_limit());
	struct path *path = fits ? memory_map(sizeof(*path)) : NULL;
	uint8_t *bytes = path ? slot_claim(SLOT_RING, &slot) : NULL;
	if (!bytes) {
		agent_step_aside(path ? COVERAGE_NO_SLOT : COVERAGE_MEMORY_LIMIT);
		return NULL;
	}
	arch_syscall(SYS_madvise, path, sizeof(*path), MADV_DONTFORK);
	process->mapped += sizeof(*path);
	struct ring *ring = &process->rings[process->ring_count++];
	ring->slot = slot;
	ring->bytes = bytes;
	ring->path = path;
	ring->tid = tid;
	return ring;
}

void ring_bell(void)
{
	if (header->bell || !calls_begin())
		return;
	if (!atomic_exchange(&header->bell, 1))
		arch_syscall(SYS_futex, &header->bell, FUTEX_WAKE, 1);
	calls_end();
}

static bool wait_for_room(size_t needed)
{
	struct agent_slot *slot = thread.ring->slot;
	uint64_t tail = slot->tail;
	if (thread.head - tail > BETWEEN_CHECKS)
		ring_bell();
	uint32_t answers = header->answers;
	for (unsigned unread = 0, unanswered = 0;
	     thread.head + needed - slot->tail > AGENT_SLOT_SIZE; nap()) {
		unread = slot->tail == tail ? unread + 1 : 0;
		unanswered = unread && header->answers == answers ? unanswered + 1 : 0;
		tail = slot->tail;
		answers = header->answers;
		if (unanswered > NAPS_UNANSWERED)
			header->is_stalled = true;
		if (header->closed || header->is_stalled || unread > NAPS_UNREAD || !is_recording())
			return false;
		ring_bell();
	}
	return !header->closed;
}

static bool make_room(void)
{
	size_t offset = thread.head % AGENT_SLOT_SIZE, to_end = AGENT_SLOT_SIZE - offset;
	if (to_end < LARGEST_RECORD) {
		if (!wait_for_room(to_end))
			return false;
		struct agent_record *padding = (void *)(thread.ring->bytes + offset);
		padding->size = to_end;
		padding->kind = AGENT_PADDING;
		thread.ring->slot->head = thread.head += to_end;
		to_end = AGENT_SLOT_SIZE;
	}
	thread.room = to_end < BETWEEN_CHECKS ? to_end : BETWEEN_CHECKS;
	return wait_for_room(thread.room);
}

static bool prepare(void)
{
	if (!is_recording() || !thread.ring || thread.started_ns != process->started_ns) {
		if (!agent_join() || is_on_borrowed_thread())
			return false;
		int tid = (int)arch_syscall(SYS_gettid);
		thread.ring = reuse_ring(tid) ?: add_ring(tid);
		if (!thread.ring)
			return false;
		thread.head = thread.ring->slot->head;
		thread.ring->path->count = 0;
		thread.last_ns = monotonic_ns();
		thread.started_ns = process->started_ns;
	}
	if (make_room())
		return true;
	agent_step_aside(COVERAGE_UNREAD);
	return false;
}

static __attribute__((noinline)) bool prepare_if_allowed(void)
{
	if (agent_has_stepped_aside() || !calls_begin())
		return false;
	// Asked again, now that a thread that steps aside would wait for this one.
	bool ready = !agent_has_stepped_aside() && prepare();
	calls_end();
	return ready;
}

struct agent_record *ring_begin(void)
{
	if ((!is_recording() || thread.started_ns != process->started_ns ||
	     thread.room < LARGEST_RECORD) &&
	    !prepare_if_allowed())
		return NULL;
	// The barrier between this store and the load below is the membarrier in aside.c.
	atomic_store_explicit(&thread.ring->slot->is_writing, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (process->phase == PHASE_RECORDING)
		return (void *)(thread.ring->bytes + thread.head % AGENT_SLOT_SIZE);
	ring_end();
	return NULL;
}

void ring_commit(struct agent_record *record, bool backdate)
{
	__builtin_prefetch((char *)record + 1024, 1);
	record->time_ns = thread.last_ns = backdate ? thread.last_ns : monotonic_ns();
	thread.room -= record->size;
	thread.head += record->size;
	atomic_store_explicit(&thread.ring->slot->head, thread.head, memory_order_release);
}
