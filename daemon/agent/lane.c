// SPDX-License-Identifier: GPL-2.0-or-later
/* Joining operf's shared memory, and writing records there. */
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "daemon/agent/agent.h"
#include "libop/base/clock.h"

enum phase { PHASE_NEW, PHASE_JOINING, PHASE_RECORDING, PHASE_OFF };

enum {
	LARGEST_RECORD = sizeof(struct agent_record) + AGENT_MOST_FRAMES * 8 +
			 sizeof(struct agent_rest) + AGENT_MOST_STACK,
	BETWEEN_CHECKS = AGENT_SLOT_SIZE / 4,
	LANES_TO_TRY = 8,
};

// If operf reads nothing for this long, the program goes on without it.
#define PATIENCE_NS (5 * NS_PER_S)

_Thread_local struct thread_state thread;
struct process_state *process;
static struct agent_header *header;
static uint64_t slot_count;
static _Atomic int attachment;

// These bypass both our own hooks and the program's, and are no points of cancellation.
static void *map(size_t size, int flags, long fd)
{
	return (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0L);
}

static bool attach(void)
{
	const char *path = getenv(AGENT_VARIABLE);
	long fd = path ? syscall(SYS_openat, AT_FDCWD, path,
				 O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
		       : -1;
	if (fd < 0)
		return false;
	// If operf is gone, the path may by now be another process's file.
	bool sealed =
		syscall(SYS_fcntl, fd, F_GET_SEALS) == (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
	off_t size = sealed ? lseek((int)fd, 0, SEEK_END) : 0;
	slot_count = size / AGENT_SLOT_SIZE - 1;
	header = size > AGENT_SLOT_SIZE && slot_count <= AGENT_SLOTS
			 ? map(AGENT_SLOT_SIZE, MAP_SHARED, fd)
			 : MAP_FAILED;
	syscall(SYS_close, fd);
	if (header == MAP_FAILED || header->magic != AGENT_MAGIC)
		return false;
	struct process_state *state =
		map(sizeof(*state), MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (state == MAP_FAILED || madvise(state, sizeof(*state), MADV_WIPEONFORK) < 0)
		return false;
	process = state;
	return true;
}

// Needs no descriptor: it maps the header again, and then moves that window along the file.
static void *claim_slot(enum slot_state use, struct agent_slot **ret)
{
	uint32_t index = 0;
	for (uint32_t free = SLOT_FREE; index < slot_count; index++, free = SLOT_FREE)
		if (header->slots[index].state == SLOT_FREE &&
		    atomic_compare_exchange_strong(&header->slots[index].state, &free,
						   SLOT_CLAIMED))
			break;
	if (index == slot_count)
		return NULL;
	struct agent_slot *slot = *ret = &header->slots[index];
	void *bytes =
		(void *)syscall(SYS_mremap, header, 0L, (long)AGENT_SLOT_SIZE, MREMAP_MAYMOVE);
	if (bytes == MAP_FAILED ||
	    remap_file_pages(bytes, AGENT_SLOT_SIZE, 0,
			     (index + 1L) * AGENT_SLOT_SIZE / getpagesize(), 0) < 0) {
		slot->state = SLOT_FREE;
		return NULL;
	}
	madvise(bytes, AGENT_SLOT_SIZE, MADV_DONTFORK);
	slot->pid = getpid();
	slot->claimed_ns = monotonic_ns();
	for (uint32_t used = header->slots_in_use;
	     used <= index &&
	     !atomic_compare_exchange_weak(&header->slots_in_use, &used, index + 1);)
		continue;
	slot->state = use;
	return bytes;
}

static bool join(void)
{
	struct stat pid_namespace;
	if (stat("/proc/self/ns/pid", &pid_namespace) < 0 ||
	    pid_namespace.st_ino != header->pid_namespace)
		return false;
	process->started_ns = monotonic_ns();
	process->rules = claim_slot(SLOT_RULES, &process->rules_slot);
	return process->rules;
}

// Runs `start` once. Whoever comes while it runs does without, and does not wait.
static bool once(_Atomic int *phase, bool (*start)(void))
{
	int new = PHASE_NEW;
	if (*phase == PHASE_NEW && atomic_compare_exchange_strong(phase, &new, PHASE_JOINING))
		*phase = start() ? PHASE_RECORDING : PHASE_OFF;
	return *phase == PHASE_RECORDING;
}

// There is no safe hook for the end of a thread, so a new one looks for a lane whose thread is
// gone.
static struct lane *find_lane(void)
{
	int tid = gettid();
	uint32_t count = process->lane_count;
	for (uint32_t i = 0; i < count && i < LANES_TO_TRY; i++) {
		struct lane *lane = &process->lanes[process->next_to_reuse++ % count];
		int owner = lane->tid;
		if (owner && tgkill(getpid(), owner, 0) < 0 && errno == ESRCH &&
		    atomic_compare_exchange_strong(&lane->tid, &owner, tid))
			return lane;
	}
	struct agent_slot *slot;
	struct path *path = map(sizeof(*path), MAP_PRIVATE | MAP_ANONYMOUS, -1);
	uint8_t *bytes = path == MAP_FAILED ? NULL : claim_slot(SLOT_LANE, &slot);
	if (!bytes)
		return NULL;
	struct lane *lane = &process->lanes[process->lane_count++];
	lane->slot = slot;
	lane->bytes = bytes;
	lane->path = path;
	lane->tid = tid;
	return lane;
}

struct agent_header *lane_header(void)
{
	return process ? header : NULL;
}

void lane_report(enum agent_trouble trouble)
{
	if (!process || process->phase != PHASE_RECORDING)
		return;
	process->rules_slot->trouble |= trouble;
	if (trouble == TROUBLE_GAVE_UP)
		process->phase = PHASE_OFF;
}

void lane_ring(void)
{
	if (header->bell || atomic_exchange(&header->bell, 1))
		return;
	int saved = errno;
	syscall(SYS_futex, &header->bell, FUTEX_WAKE, 1);
	errno = saved;
}

static bool wait_for_room(size_t needed)
{
	struct agent_slot *slot = thread.lane->slot;
	uint64_t tail = slot->tail, since_ns = 0;
	if (thread.head - tail > BETWEEN_CHECKS)
		lane_ring();
	while (thread.head + needed - slot->tail > AGENT_SLOT_SIZE) {
		if (slot->tail != tail || !since_ns)
			since_ns = monotonic_ns();
		tail = slot->tail;
		if (header->closed || (kill((pid_t)header->reader, 0) < 0 && errno == ESRCH) ||
		    monotonic_ns() - since_ns > PATIENCE_NS)
			return false;
		lane_ring();
		syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 200000}, NULL);
	}
	return !header->closed;
}

static bool make_room(void)
{
	size_t offset = thread.head % AGENT_SLOT_SIZE, to_end = AGENT_SLOT_SIZE - offset;
	if (to_end < LARGEST_RECORD) {
		if (!wait_for_room(to_end))
			return false;
		struct agent_record *padding = (void *)(thread.lane->bytes + offset);
		padding->size = to_end;
		padding->kind = AGENT_PADDING;
		thread.lane->slot->head = thread.head += to_end;
		to_end = AGENT_SLOT_SIZE;
	}
	thread.room = to_end < BETWEEN_CHECKS ? to_end : BETWEEN_CHECKS;
	return wait_for_room(thread.room);
}

// The child of vfork runs on its parent's thread, whose clock libc still gives it.
static bool is_on_borrowed_thread(void)
{
	clockid_t clock;
	return pthread_getcpuclockid(pthread_self(), &clock) == 0 && ~(clock >> 3) != gettid();
}

static __attribute__((noinline)) bool prepare(void)
{
	// The environment is not there yet for the very first calls.
	if (attachment == PHASE_OFF || (attachment == PHASE_NEW && !environ) ||
	    (process && process->phase == PHASE_OFF))
		return false;
	bool has_lane = process && thread.lane && thread.started_ns == process->started_ns;
	if ((!has_lane && is_on_borrowed_thread()) || !once(&attachment, attach) ||
	    !once(&process->phase, join))
		return false;
	if (thread.started_ns != process->started_ns) {
		thread.lane = find_lane();
		if (thread.lane) {
			thread.head = thread.lane->slot->head;
			thread.lane->path->count = 0;
		}
		thread.last_ns = monotonic_ns();
		thread.started_ns = process->started_ns;
	}
	if (thread.lane && make_room())
		return true;
	lane_report(TROUBLE_GAVE_UP);
	return false;
}

struct agent_record *lane_begin(void)
{
	if (!process || process->phase != PHASE_RECORDING ||
	    thread.started_ns != process->started_ns || thread.room < LARGEST_RECORD) {
		int saved = errno;
		bool ready = prepare();
		errno = saved;
		if (!ready)
			return NULL;
	}
	return (void *)(thread.lane->bytes + thread.head % AGENT_SLOT_SIZE);
}

void lane_commit(struct agent_record *record, bool backdate)
{
	__builtin_prefetch((char *)record + 1024, 1);
	record->time_ns = thread.last_ns = backdate ? thread.last_ns : monotonic_ns();
	thread.room -= record->size;
	thread.head += record->size;
	atomic_store_explicit(&thread.lane->slot->head, thread.head, memory_order_release);
}
