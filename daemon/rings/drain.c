// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/drain.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/command/priority.h"
#include "libop/base/clock.h"

#define ROOMY_SECONDS 0.05 // a ring that holds this much needs only one reader

enum {
	BATCH_BYTES = 1 << 20,
	BACKLOG_TO_CUT = 256 << 20,
	BACKLOG_TO_DROP = 512 << 20,
	// Of records that are no samples.
	SIDE_BACKLOG_TO_RATION = 4 << 20,
	SIDE_BACKLOG_TO_DROP = 128 << 20,
	RATION = 2048, // mappings and names of one process; the largest programs start with fewer
	// Mappings come in bursts, and their files must be opened before they can vanish.
	EAGER_MS = 8,
	CALM_MS = 100,
};

// For a record that is no sample.
static bool is_excess(struct drain *drain, const uint8_t *record, uint32_t type)
{
	size_t backlog = drain->side_backlog + drain->batch->side_bytes;
	if (backlog < SIDE_BACKLOG_TO_RATION / 2 && drain->is_flooded) {
		memset(drain->flood, 0, sizeof(drain->flood));
		drain->is_flooded = false;
	}
	if (backlog < SIDE_BACKLOG_TO_RATION || type == PERF_RECORD_LOST)
		return false;
	if (backlog > SIDE_BACKLOG_TO_DROP)
		return true;
	if (type != PERF_RECORD_MMAP2 && type != PERF_RECORD_COMM)
		return false;
	drain->is_flooded = true;
	uint32_t pid = load_uint(record + sizeof(struct perf_event_header), sizeof(pid));
	uint16_t *count = &drain->flood[pid % ARRAY_SIZE(drain->flood)];
	*count += *count < RATION;
	return *count == RATION;
}

static void copy_record(void *context, const uint8_t *record)
{
	struct drain *drain = context;
	struct perf_event_header header = record_header(record);
	// All attrs place the id alike.
	const struct stream_event *any = &drain->counters->channels.at->stream;
	const struct stream_event *event =
		map_get_pointer(&drain->counters->by_id, record_id(record, &any->attr));
	size_t backlog = drain->backlog + drain->batch->bytes;
	bool is_sample = header.type == PERF_RECORD_SAMPLE;
	if (is_sample ? !event || backlog > BACKLOG_TO_DROP
		      : is_excess(drain, record, header.type)) {
		drain->batch->dropped++;
		return;
	}
	if (!event)
		event = any;
	size_t size = sizeof(struct pending) + order_add(&drain->batch->records, &drain->pool,
							 &drain->block, record, event,
							 backlog > BACKLOG_TO_CUT);
	drain->batch->bytes += size;
	drain->batch->side_bytes += is_sample ? 0 : size;
	drain->saw_mapping |= header.type == PERF_RECORD_MMAP2;
}

static void hand_over(struct drain *drain)
{
	// Blocks have one owner at a time, so that their counts need no lock.
	record_block_unref(take(drain->block));
	drain->backlog += drain->batch->bytes;
	drain->side_backlog += drain->batch->side_bytes;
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
		ring_read(ring, drain->joined, copy_record, drain);
	bool saw_mapping = drain->saw_mapping,
	     due = batch->complete_ns - drain->handed_ns >= CALM_MS * NS_PER_MS;
	if (at_once || saw_mapping || batch->bytes >= BATCH_BYTES ||
	    (due && (batch->records.count || batch->dropped)))
		hand_over(drain);
	pthread_mutex_unlock(&drain->lock);
	return saw_mapping;
}

// Keeps to every other one of the CPUs that we may use.
static void take_share_of_cpus(int which)
{
	cpu_set_t cpus;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0 || CPU_COUNT(&cpus) < 2)
		return;
	for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus) && seen++ % 2 != which)
			CPU_CLR(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

static void *run(void *context)
{
	struct drain_reader *reader = context;
	struct drain *drain = reader->drain;
	ask_for_priority();
	if (drain->reader_count > 1)
		take_share_of_cpus((int)(reader - drain->readers));
	for (int wait_ms = EAGER_MS;;) {
		struct epoll_event woken[64];
		int count = epoll_wait(reader->epoll, woken, ARRAY_SIZE(woken), wait_ms);
		for (int i = 0; i < count; i++)
			if (woken[i].data.fd == drain->stop)
				return NULL;
		bool eager =
			read_rings(drain, false) && drain->counters->target.kind != TARGET_SYSTEM;
		wait_ms = eager ? EAGER_MS : MIN(wait_ms * 2, CALM_MS);
	}
}

static bool watch(const struct drain_reader *reader, int fd)
{
	return epoll_ctl(reader->epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}) == 0;
}

static struct error *start_reader(struct drain *drain, struct drain_reader *reader)
{
	*reader = (struct drain_reader){.drain = drain, .epoll = epoll_create1(EPOLL_CLOEXEC)};
	bool watching = drain->ready >= 0 && watch(reader, drain->stop);
	vec_each (ring, &drain->counters->rings)
		watching = watching && watch(reader, ring->fd);
	if (!watching)
		return error_os(errno, "wait for samples");
	TRY(thread_start(&reader->thread, "oplens-drain", run, reader));
	reader->running = true;
	return NULL;
}

struct error *drain_start(struct drain *drain, struct counters *counters)
{
	*drain = (struct drain){
		.counters = counters,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.reader_count = counters->ring_seconds < ROOMY_SECONDS ? 2 : 1,
		.stop = eventfd(0, EFD_CLOEXEC),
		.ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.batches = QUEUE_INIT,
		.batch = xcalloc(1, sizeof(*drain->batch)),
	};
	for (int i = 0; i < drain->reader_count; i++)
		TRY(start_reader(drain, &drain->readers[i]));
	return NULL;
}

void drain_stop(struct drain *drain)
{
	if (!drain->counters)
		return;
	eventfd_write(drain->stop, 1);
	for (int i = 0; i < drain->reader_count && drain->readers[i].drain; i++) {
		if (drain->readers[i].running)
			pthread_join(drain->readers[i].thread, NULL);
		close_indirect(&drain->readers[i].epoll);
	}
	hand_over(drain);
	for (struct batch *batch; (batch = drain_next(drain)); drain_release(drain, batch))
		order_free(&batch->records);
	free(drain->batch);
	block_pool_deinit(&drain->pool);

	close_indirect(&drain->stop);
	close_indirect(&drain->ready);
	drain->counters = NULL;
}

void drain_now(struct drain *drain)
{
	read_rings(drain, true);
}

struct error *drain_add_cpu(struct drain *drain, uint32_t cpu)
{
	struct counters *counters = drain->counters;
	pthread_mutex_lock(&drain->lock);
	size_t rings = counters->rings.count;
	struct error *error = counters_add_cpu(counters, cpu);
	for (int i = 0; rings < counters->rings.count && i < drain->reader_count; i++)
		watch(&drain->readers[i], counters->rings.at[rings].fd);
	pthread_mutex_unlock(&drain->lock);
	return error;
}

struct error *drain_add_thread(struct drain *drain, pid_t tid, uint32_t cpu)
{
	pthread_mutex_lock(&drain->lock);
	struct error *error = counters_add_thread(drain->counters, tid, cpu);
	pthread_mutex_unlock(&drain->lock);
	return error;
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
	drain->side_backlog -= batch->side_bytes;
	vec_free(&batch->records);
	free(batch);
	queue_done(&drain->batches);
}
