// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/drain.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "libop/base/clock.h"

enum {
	BLOCK_SIZE = 256 << 10,
	BATCH_BYTES = 1 << 20,
	BACKLOG_TO_CUT = 256 << 20,
	BACKLOG_TO_DROP = 512 << 20,
	// Mappings come in bursts, and their files must be opened before they can vanish.
	EAGER_MS = 8,
	CALM_MS = 100,
};

static void copy_record(void *context, const uint8_t *record)
{
	struct drain *drain = context;
	struct perf_event_header header = record_header(record);
	// All attrs place the id alike.
	const struct stream_event *any = &drain->counters->channels.at->stream;
	const struct stream_event *event =
		map_get_pointer(&drain->counters->by_id, record_id(record, &any->attr));
	size_t backlog = drain->backlog + drain->batch->bytes;
	if (header.type == PERF_RECORD_SAMPLE && (!event || backlog > BACKLOG_TO_DROP)) {
		drain->batch->dropped++;
		return;
	}
	if (!event)
		event = any;
	if (!drain->block || drain->block->size - drain->block->used < header.size) {
		block_unref(drain->block);
		drain->block = block_create(BLOCK_SIZE);
	}
	struct block *block = drain->block;
	uint8_t *copy = block->bytes + block->used;
	size_t size = record_compact(copy, record, event, backlog > BACKLOG_TO_CUT ? 0 : SIZE_MAX);
	block->used += size;
	block->references++;
	drain->batch->bytes += size;
	drain->saw_mapping |= header.type == PERF_RECORD_MMAP2;
	vec_push(&drain->batch->records, {record_time(copy, &event->attr), copy, event, block});
}

static void hand_over(struct drain *drain)
{
	// Blocks have one owner at a time, so that their counts need no lock.
	block_unref(take(drain->block));
	drain->backlog += drain->batch->bytes;
	drain->handed_ns = drain->batch->complete_ns;
	queue_push(&drain->batches, &drain->batch->link);
	drain->batch = xcalloc(1, sizeof(*drain->batch));
	eventfd_write(drain->ready, 1);
}

// Returns whether something was mapped.
static bool read_rings(struct drain *drain, bool at_once)
{
	pthread_mutex_lock(&drain->lock);
	/*
	 * A record that another depends on, as a sample does on its mapping, is written before that
	 * one is stamped. So whatever is stamped by now will have all that it needs after this
	 * pass.
	 */
	struct batch *batch = drain->batch;
	batch->complete_ns = monotonic_ns();
	drain->saw_mapping = false;
	vec_each (ring, &drain->counters->rings)
		ring_read(ring, copy_record, drain);
	bool saw_mapping = drain->saw_mapping,
	     due = batch->complete_ns - drain->handed_ns >= CALM_MS * NS_PER_MS;
	if (at_once || saw_mapping || batch->bytes >= BATCH_BYTES || (due && batch->records.count))
		hand_over(drain);
	pthread_mutex_unlock(&drain->lock);
	return saw_mapping;
}

// Asks to run soon after being woken, even when every core is busy.
static void ask_for_priority(void)
{
	// The first version of struct sched_attr. Any user may ask for a short time slice.
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr = {.size = sizeof(attr), .nice = -20, .runtime_ns = 100 * NS_PER_US};
	if (syscall(SYS_sched_setattr, 0, &attr, 0) == 0)
		return;
	attr.nice = getpriority(PRIO_PROCESS, 0);
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run(void *context)
{
	struct drain *drain = context;
	ask_for_priority();
	for (int wait_ms = EAGER_MS;;) {
		struct epoll_event woken[64];
		int count = epoll_wait(drain->epoll, woken, ARRAY_SIZE(woken), wait_ms);
		for (int i = 0; i < count; i++)
			if (woken[i].data.fd == drain->stop)
				return NULL;
		bool eager =
			read_rings(drain, false) && drain->counters->target.kind != TARGET_SYSTEM;
		wait_ms = eager ? EAGER_MS : MIN(wait_ms * 2, CALM_MS);
	}
}

static bool watch(struct drain *drain, int fd)
{
	return epoll_ctl(drain->epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}) == 0;
}

struct error *drain_start(struct drain *drain, struct counters *counters)
{
	*drain = (struct drain){
		.counters = counters,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.stop = eventfd(0, EFD_CLOEXEC),
		.ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.batches = QUEUE_INIT,
		.batch = xcalloc(1, sizeof(*drain->batch)),
	};
	bool watching = drain->epoll >= 0 && drain->stop >= 0 && drain->ready >= 0 &&
			watch(drain, drain->stop);
	vec_each (ring, &counters->rings)
		watching = watching && watch(drain, ring->fd);
	if (!watching)
		return error_os(errno, "wait for samples");
	TRY(thread_start(&drain->thread, "oplens-drain", run, drain));
	drain->running = true;
	return NULL;
}

void drain_stop(struct drain *drain)
{
	if (!drain->counters)
		return;
	if (drain->running) {
		eventfd_write(drain->stop, 1);
		pthread_join(drain->thread, NULL);
	}
	hand_over(drain);
	for (struct batch *batch; (batch = drain_next(drain)); drain_release(drain, batch))
		order_free(&batch->records);
	free(drain->batch);
	close_indirect(&drain->epoll);
	close_indirect(&drain->stop);
	close_indirect(&drain->ready);
	drain->counters = NULL;
}

void drain_now(struct drain *drain)
{
	read_rings(drain, true);
}

struct batch *drain_next(struct drain *drain)
{
	eventfd_t count;
	eventfd_read(drain->ready, &count);
	return queue_pop(&drain->batches, false);
}

void drain_release(struct drain *drain, struct batch *batch)
{
	drain->backlog -= batch->bytes;
	vec_free(&batch->records);
	free(batch);
	queue_done(&drain->batches);
}
