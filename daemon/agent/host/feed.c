// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/agent/host/feed.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/command/installed.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"

enum { PREFETCH_BYTES = 1024 };
enum { REST_US = 1000 }; // between answers to agents, which may call at every allocation

_Static_assert((int)AGENT_ALLOCATE == HEAP_ALLOCATE && (int)AGENT_FREE == HEAP_FREE &&
		       (int)AGENT_RESTORE == HEAP_RESTORE && (int)AGENT_MAP == HEAP_MAP &&
		       (int)AGENT_UNMAP == HEAP_UNMAP && (int)AGENT_REMAP == HEAP_REMAP,
	       "a record's kind is its change's action");
_Static_assert(AGENT_SLOTS <= UINT16_MAX + 1, "a slot's number is a change's writer");

static struct error *find_agent(struct feed *feed, const char *name)
{
	feed->agent = installed_file(name);
	if (!feed->agent)
		return error_new(PKGLIBDIR "/%s is missing; run 'make install' again", name);
	// The loader splits its list at spaces and colons, and expands names after a dollar sign.
	if (!strpbrk(feed->agent, " :$"))
		return NULL;
	autofree char *folder = xstrndup(feed->agent, lbasename(feed->agent) - feed->agent);
	feed->agent_folder = open(folder, O_PATH | O_CLOEXEC);
	return feed->agent_folder < 0 ? error_os(errno, "open %s", folder) : NULL;
}

void feed_set_holder(struct feed *feed, pid_t holder)
{
	strings_free(&feed->environment);
	autofree char *descriptors = format_text("/proc/%d/fd", holder);
	autofree char *path = feed->agent_folder < 0
				      ? xstrdup(feed->agent)
				      : format_text("%s/%d/%s", descriptors, feed->agent_folder,
						    lbasename(feed->agent));
	// The loader of a 32-bit program comes to an empty library by this name: see agent.am.
	const char *others = getenv("LD_PRELOAD");
	strings_add(&feed->environment, "LD_PRELOAD=%s.$PLATFORM%s%s", path, others ? ":" : "",
		    others ? others : "");
	// AddressSanitizer would end a program in which it is not the first library.
	const char *options = getenv("ASAN_OPTIONS");
	strings_add(&feed->environment, "ASAN_OPTIONS=verify_asan_link_order=0:%s",
		    options ? options : "");
	strings_add(&feed->environment, AGENT_VARIABLE "=%u:%s/%d", feed->filters, descriptors,
		    feed->fd);
}

static void learn_namespaces(struct agent_header *header)
{
	struct stat status;
	header->pid_namespace = stat("/proc/self/ns/pid", &status) < 0 ? 0 : status.st_ino;
	header->time_namespace = stat("/proc/self/ns/time", &status) < 0 ? 0 : status.st_ino;
}

/*
 * The seccomp filters that the command inherits from us, as in a container. If they end a process
 * for one of the agent's calls this is 0, and the agent keeps out as it does under the program's
 * own.
 */
static unsigned count_harmless_filters(void)
{
	autofree char *count = file_read_field("/proc/self/status", "Seccomp_filters");
	int status = 0;
	if (!prctl(PR_GET_SECCOMP))
		return 0;
	// Without a signal at its end, it can be waited for even if SIGCHLD is ignored.
	pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
	if (!child) {
		prctl(PR_SET_DUMPABLE, 0); // no core file
		for (size_t i = 0; i < ARRAY_SIZE(agent_calls); i++)
			if (agent_calls[i] != SYS_rt_sigreturn) // the others refuse these arguments
				syscall(agent_calls[i], -1L, -1L, -1L, -1L, -1L, -1L);
		syscall(SYS_exit_group, 0);
	}
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL)) < 0 || status)
		return 0;
	return count ? strtoul(count, NULL, 10) : 1;
}

static struct error *make_memory(struct feed *feed)
{
	struct rlimit file_size = {RLIM_INFINITY, RLIM_INFINITY};
	getrlimit(RLIMIT_FSIZE, &file_size); // it applies to memory files too
	if (file_size.rlim_cur < 4L * AGENT_SLOT_SIZE)
		return error_new(
			"the agent needs 1 MiB of shared memory for each thread, which 'ulimit -f' forbids; raise that limit");
	feed->slot_count = MIN(file_size.rlim_cur / AGENT_SLOT_SIZE - 1, AGENT_SLOTS);
	feed->fd = memfd_create(AGENT_MEMORY, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (feed->fd < 0 || ftruncate(feed->fd, (feed->slot_count + 1L) * AGENT_SLOT_SIZE) < 0 ||
	    fcntl(feed->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return error_os(errno, "make memory to share with the program");
	void *header = mmap(NULL, AGENT_SLOT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, feed->fd, 0);
	if (header == MAP_FAILED)
		return error_os(errno, "map memory to share with the program");
	feed->header = header;
	feed->header->magic = AGENT_MAGIC;
	learn_namespaces(feed->header);
	return NULL;
}

struct error *feed_create(bool watches, bool whole_heap, struct feed **ret)
{
	struct feed *feed = xcalloc(1, sizeof(*feed));
	feed->fd = feed->agent_folder = feed->holder_socket = -1;
	struct error *error = find_agent(feed, watches ? AGENT_STEM "-watch.so" : AGENT_STEM ".so");
	if (!error)
		error = make_memory(feed);
	if (error) {
		feed_destroy(feed);
		return error;
	}
	feed->header->is_sparse = feed->is_sparse = !whole_heap;
	feed->filters = count_harmless_filters();
	feed_set_holder(feed, getpid());
	*ret = feed;
	return NULL;
}

void feed_destroy(struct feed *feed)
{
	if (!feed)
		return;
	if (feed->header) {
		feed->header->closed = feed->header->bell = 1;
		syscall(SYS_futex, &feed->header->bell, FUTEX_WAKE, 1);
		feed->ending = true;
		if (feed->listening)
			pthread_join(feed->listener, NULL);
		watchpoints_destroy(feed->watchpoints);
		munmap(feed->header, AGENT_SLOT_SIZE);
	}
	for (size_t i = 0; i < AGENT_SLOTS; i++)
		if (feed->slots[i])
			munmap(feed->slots[i], AGENT_SLOT_SIZE);
	close_indirect(&feed->fd);
	close_indirect(&feed->agent_folder);
	close_indirect(&feed->holder_socket);
	free(feed->agent);
	strings_free(&feed->environment);
	vec_free(&feed->waiting);
	map_free(&feed->rules_slots);
	free(feed);
}

// Agents hold no descriptor, so they call through a futex, which poll cannot wait for.
static void *listen_for_bell(void *context)
{
	struct feed *feed = context;
	while (!feed->ending) {
		syscall(SYS_futex, &feed->header->bell, FUTEX_WAIT, 0,
			&(struct timespec){.tv_nsec = 200 * NS_PER_MS});
		feed->header->is_stalled = false;
		if (!feed->header->bell || feed->header->closed)
			continue;
		feed->header->answers++;
		feed->called = true;
		eventfd_write(feed->ready, 1);
		usleep(REST_US);
		feed->header->bell = feed->header->closed;
	}
	return NULL;
}

struct error *feed_listen(struct feed *feed, int ready)
{
	feed->ready = ready;
	TRY(thread_start(&feed->listener, "oplens-bell", listen_for_bell, feed));
	feed->listening = true;
	return feed->watchpoints ? watchpoints_start(feed->watchpoints) : NULL;
}

bool feed_was_called(struct feed *feed)
{
	return atomic_exchange(&feed->called, false);
}

uint8_t *feed_slot(struct feed *feed, uint32_t slot)
{
	if (!feed->slots[slot]) {
		void *bytes = mmap(NULL, AGENT_SLOT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
				   feed->fd, (slot + 1L) * AGENT_SLOT_SIZE);
		if (bytes == MAP_FAILED)
			xmalloc_failed(AGENT_SLOT_SIZE);
		feed->slots[slot] = bytes;
	}
	return feed->slots[slot];
}

static const struct agent_record *next_record(const struct feed *feed,
					      const struct waiting_ring *ring)
{
	return (const void *)(feed->slots[ring->slot] + ring->tail % AGENT_SLOT_SIZE);
}

// Steps over padding, and sets the size and time of the next record. False if there is none.
static bool peek(struct feed *feed, struct waiting_ring *ring)
{
	for (; ring->tail < ring->head; ring->tail += ring->size) {
		const struct agent_record *record = next_record(feed, ring);

		ring->size = *(const volatile uint32_t *)&record->size;
		bool padding = record->kind == AGENT_PADDING;
		if (ring->size % 8 ||
		    ring->size < (padding ? 8 : offsetof(struct agent_record, length)) ||
		    ring->size > MIN(ring->head - ring->tail,
				     AGENT_SLOT_SIZE - ring->tail % AGENT_SLOT_SIZE)) {
			feed->spoilt = true;
			ring->tail = ring->head;
			break;
		}
		if (!padding) {
			ring->time_ns = record->time_ns;
			return true;
		}
	}
	return false;
}

static void sift_down(struct feed *feed, size_t at)
{
	struct waiting_ring *rings = feed->waiting.at;
	for (size_t child; (child = 2 * at + 1) < feed->waiting.count; at = child) {
		child += child + 1 < feed->waiting.count &&
			 rings[child + 1].time_ns < rings[child].time_ns;
		if (rings[at].time_ns <= rings[child].time_ns)
			break;
		struct waiting_ring later = rings[at];
		rings[at] = rings[child];
		rings[child] = later;
	}
}

uint32_t feed_slots_in_use(const struct feed *feed)
{
	uint32_t count = feed->header->slots_in_use;
	return MIN(count, feed->slot_count);
}

static void refresh(void *context)
{
	struct feed *feed = context;
	feed->waiting.count = 0;
	for (uint32_t index = 0, count = feed_slots_in_use(feed); index < count; index++) {
		struct agent_slot *slot = &feed->header->slots[index];
		if (slot->state != SLOT_RING)
			continue;
		struct waiting_ring ring = {
			.tail = slot->tail & ~UINT64_C(7), .head = slot->head, .slot = index};
		if (ring.head - ring.tail - 1 >= AGENT_SLOT_SIZE)
			continue;
		feed_slot(feed, index);
		if (peek(feed, &ring))
			vec_push(&feed->waiting, ring);
		slot->tail = ring.tail;
	}
	for (size_t at = feed->waiting.count / 2; at--;)
		sift_down(feed, at);
}

void feed_deliver_changes(struct feed *feed)
{
	if (feed->change_count)
		recorder_take(
			feed->recorder,
			&(struct record){.type = RECORD_HEAP_CHANGES,
					 .heap_changes = {feed->changes, feed->change_count}});
	feed->change_count = 0;
}

// Changes are gathered, unless they point into the ring: its room is about to be given back.
static void take_record(struct feed *feed, uint32_t pid, const struct waiting_ring *ring)
{
	const struct agent_record *record = next_record(feed, ring);
	__builtin_prefetch((const char *)record + PREFETCH_BYTES);
	unsigned kind = record->kind;
	struct heap_change *change = &feed->changes[feed->change_count];
	change->address = record->address;
	change->pid = pid;
	change->writer = ring->slot;
	change->action = kind;
	if (kind == AGENT_FREE || kind == AGENT_RESTORE) {
		feed->change_count++;
	} else if (kind == AGENT_UNMAP && ring->size >= offsetof(struct agent_record, context)) {
		change->size = record->length;
		feed->change_count++;
	} else if (ring->size < sizeof(*record)) {
		return;
	} else if (kind == AGENT_OBSERVATION) {
		feed_deliver_changes(feed);
		feed_observe(feed, ring->slot, record, ring->size);
	} else {
		change->size = record->length;
		change->stack_id = record->context;
		feed->change_count++;
		if (record->ending != ENDING_KNOWN)
			feed_deliver_with_stack(feed, record, ring->size);
	}
	if (feed->change_count == ARRAY_SIZE(feed->changes))
		feed_deliver_changes(feed);
}

static void advance(void *context, uint64_t limit_ns)
{
	struct feed *feed = context;
	while (feed->waiting.count && feed->waiting.at->time_ns <= limit_ns) {
		// The earliest ring is read until it passes the next earliest, a child in the heap.
		struct waiting_ring *ring = feed->waiting.at;
		uint64_t until_ns = limit_ns;
		for (size_t other = 1; other < MIN(feed->waiting.count, 3); other++)
			until_ns = MIN(until_ns, ring[other].time_ns);
		struct agent_slot *slot = &feed->header->slots[ring->slot];
		uint32_t pid = slot->pid;
		bool more;
		do {
			take_record(feed, pid, ring);
			ring->tail += ring->size;
		} while ((more = peek(feed, ring)) && ring->time_ns <= until_ns);
		// Release: we are done with these bytes before the agent's wait_for_room sees them
		// free.
		atomic_store_explicit(&slot->tail, ring->tail, memory_order_release);
		if (!more)
			*ring = feed->waiting.at[--feed->waiting.count];
		sift_down(feed, 0);
	}
	feed_deliver_changes(feed);
}

static bool is_claimed_by(const struct agent_slot *slot, uint32_t pid, uint64_t time_ns)
{
	return slot->state >= SLOT_RING && slot->pid == pid && slot->claimed_ns <= time_ns;
}

static enum coverage coverage_of(void *context, uint32_t pid, uint64_t time_ns)
{
	const struct feed *feed = context;
	for (uint32_t index = 0, count = feed_slots_in_use(feed); index < count; index++) {
		const struct agent_slot *slot = &feed->header->slots[index];
		if (slot->state != SLOT_RULES || !is_claimed_by(slot, pid, time_ns))
			continue;
		uint32_t coverage = slot->coverage;
		return feed->spoilt || coverage >= COVERAGES ? COVERAGE_UNREAD
		       : slot->coverage_ns <= time_ns	     ? coverage
							     : COVERAGE_WHOLE;
	}
	return COVERAGE_UNSEEN;
}

enum coverage feed_retire(void *context, uint32_t pid, uint64_t time_ns)
{
	struct feed *feed = context;
	enum coverage coverage = coverage_of(feed, pid, time_ns);
	map_remove(&feed->rules_slots, pid);
	// At the end of the run, the process may still be writing there.
	if (time_ns == UINT64_MAX)
		return coverage;
	if (feed->watchpoints)
		watchpoints_retire(feed->watchpoints, pid, time_ns);
	for (uint32_t index = 0, count = feed_slots_in_use(feed); index < count; index++) {
		struct agent_slot *slot = &feed->header->slots[index];
		if (!is_claimed_by(slot, pid, time_ns))
			continue;
		fallocate(feed->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (index + 1L) * AGENT_SLOT_SIZE, AGENT_SLOT_SIZE);
		slot->head = 0;
		slot->tail = 0;
		slot->is_writing = false;
		slot->coverage = COVERAGE_WHOLE;
		slot->state = SLOT_FREE;
	}
	return coverage;
}

void feed_attach(struct feed *feed, struct recorder *recorder, bool watches)
{
	feed->recorder = recorder;
	recorder_follow_heap(recorder, (struct heap_source){.context = feed,
							    .refresh = refresh,
							    .advance = advance,
							    .coverage = coverage_of,
							    .retire = feed_retire,
							    .is_sparse = feed->is_sparse,
							    .watches = watches});
}
