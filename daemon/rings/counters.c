// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/counters.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "daemon/rings/sizing.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/event/access.h"
#include "libop/event/sampling.h"
#include "libop/unwind/walk.h"

static void close_rings(struct counters *counters)
{
	vec_each (ring, &counters->rings)
		ring_close(ring);
	vec_free(&counters->rings);
}

void counters_close(struct counters *counters)
{
	vec_each (counter, &counters->open)
		close(counter->fd);
	close_rings(counters);
	vec_free(&counters->open);
	vec_free(&counters->channels);
	map_free(&counters->by_id);
}

static struct error *add_ring(struct counters *counters, uint32_t cpu, size_t size)
{
	struct ring ring;
	TRY(ring_open(cpu, size, &ring));
	vec_push(&counters->rings, ring);
	return NULL;
}

static bool lacks_locked_memory(const struct error *error)
{
	return error->errnum == EPERM || error->errnum == ENOMEM;
}

// How much may be locked depends on what else this user runs, so the kernel is simply asked.
static struct error *open_rings(struct counters *counters, double sample_rate)
{
	autovec id_vec cpus = {0};
	machine_online_cpus(counters->machine, &cpus);
	for (counters->ring_size = sizing_ring(sample_rate, cpus.count);;
	     counters->ring_size /= 2) {
		struct error *error = NULL;
		for (size_t i = 0; i < cpus.count && !error; i++)
			error = add_ring(counters, cpus.at[i], counters->ring_size);
		if (!error || !lacks_locked_memory(error))
			return error;
		close_rings(counters);
		if (counters->ring_size <= SMALLEST_RING)
			return error_append(
				error,
				"; your locked memory is used up, probably by another profiler: stop it, or raise 'ulimit -l' or kernel.perf_event_mlock_kb");
		error_free(error);
	}
}

// Keeps a change to the attr if the kernel knows it.
static void add_if_known(struct perf_event_attr *attr, struct perf_event_attr changed)
{
	if (perf_can_open(&changed, 0, -1))
		*attr = changed;
}

/*
 * It asks for no build IDs, and files are known by their inodes. The kernel would leave the flag
 * for one set in the records of the events that it serves next (perf_event_mmap_output), and so
 * spoil those of any other profiler on the same task or CPU: perf crashes on them.
 */
static struct perf_event_attr tracking_attr(struct target target)
{
	struct perf_event_attr attr = perf_dummy_attr();
	sampling_set_common(&attr);
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	struct perf_event_attr changed = attr;
	changed.read_format |= PERF_FORMAT_LOST;
	add_if_known(&attr, changed);
	changed = attr;
	changed.cgroup = 1;
	changed.sample_type |= PERF_SAMPLE_CGROUP;
	if (target.kind == TARGET_SYSTEM)
		add_if_known(&attr, changed);
	attr.context_switch = target.switches;
	attr.mmap_data = target.data_mappings;
	return attr;
}

static bool is_software(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE || attr->type == PERF_TYPE_TRACEPOINT ||
	       attr->type == PERF_TYPE_BREAKPOINT;
}

static void add_channel(struct counters *counters, struct channel channel)
{
	channel.whole_cpu |= counters->target.kind == TARGET_SYSTEM;
	channel.stream.attr.inherit = !channel.whole_cpu;
	channel.stream.attr.enable_on_exec =
		!channel.whole_cpu && counters->target.kind == TARGET_COMMAND;
	channel.needs_counter = !channel.stream.silent && !is_software(&channel.stream.attr);
	vec_push(&counters->channels, channel);
}

/*
 * An event can track processes itself, which saves a descriptor for each thread and CPU. Where
 * tasks have several hardware events it takes a software one, which is also their reference.
 */
static struct channel *find_tracker(struct counters *counters)
{
	vec_each (channel, &counters->channels) {
		const struct perf_event_attr *attr = &channel->stream.attr;
		if (!channel->cpus->count && attr->type <= PERF_TYPE_RAW && !attr->precise_ip &&
		    (is_software(attr) || counters->channels.count == 1 ||
		     counters->target.kind == TARGET_SYSTEM))
			return channel;
	}
	return NULL;
}

static void add_tracking(struct counters *counters, const struct perf_event_attr *tracking)
{
	struct channel *found = find_tracker(counters),
		       tracker = {.stream = {.attr = *tracking, .silent = true}};
	if (found) {
		tracker = *found;
		const struct channel *last = &counters->channels.at[--counters->channels.count];
		memmove(found, found + 1, (last - found) * sizeof(*found));
		struct perf_event_attr *attr = &tracker.stream.attr;
		attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 1;
		attr->mmap_data = tracking->mmap_data;
		attr->cgroup = tracking->cgroup;
		attr->context_switch = tracking->context_switch;
	}
	tracker.is_reference =
		is_software(&tracker.stream.attr) && counters->target.kind != TARGET_SYSTEM;
	add_channel(counters, tracker);
}

static void add_channels(struct counters *counters, const event_vec *events, string_vec *notes)
{
	struct perf_event_attr tracking = tracking_attr(counters->target);
	double rates[EVENT_LIMIT];
	for (size_t i = 0; i < events->count; i++)
		rates[i] = event_sample_rate(&events->at[i]);
	counters->smallest_copy = STACK_COPY_LIMIT;
	double bytes_a_second = 0;
	for (size_t i = 0; i < events->count; i++) {
		const struct event *event = &events->at[i];
		size_t copy = sizing_stack_copy(counters->ring_size, rates, events->count, i);
		bytes_a_second += rates[i] * (double)copy;
		if (event->secondary) { // it comes in bursts
			copy = MIN(copy, counters->ring_size / 64);
		} else if (copy < STACK_COPY_LIMIT) {
			counters->smallest_copy = MIN(counters->smallest_copy, copy);
			autofree char *copy_text = text_from_size(copy),
				      *ring_text = text_from_size(counters->ring_size);
			strings_add(
				notes,
				"To lose no samples of %s in buffers of %s a CPU, stack copies were shrunk to %s, so deeper stacks are incomplete. A lower rate or a higher 'ulimit -l' allows more.",
				event->name, ring_text, copy_text);
		}
		vec_each (encoding, &event->encodings) {
			struct channel channel = {.stream = {.attr = encoding_leader(encoding),
							     .index = i,
							     .silent = true},
						  .event = event,
						  .cpus = &encoding->cpus};
			channel.stream.attr.read_format = tracking.read_format;
			if (encoding->leader_config)
				add_channel(counters, channel);
			channel.stream = (struct stream_event){.attr = encoding->attr,
							       .index = i,
							       .moment = encoding->moment,
							       .at_switch = event->at_switch};
			channel.follows = encoding->leader_config;
			channel.whole_cpu = encoding->whole_cpu;
			channel.stream.attr.read_format = tracking.read_format;
			channel.stream.attr.sample_type |=
				tracking.sample_type & PERF_SAMPLE_CGROUP;
			sampling_set_stack_copy(&channel.stream.attr, copy);
			add_channel(counters, channel);
		}
	}
	counters->ring_seconds = (double)counters->ring_size / bytes_a_second;
	add_tracking(counters, &tracking);
}

static bool channel_serves(const struct channel *channel, uint32_t cpu)
{
	return !channel->cpus || !channel->cpus->count || ids_contain(channel->cpus, cpu);
}

// A thread that has ended meanwhile is no error.
static struct error *open_on_ring(struct counters *counters, pid_t tid, const struct ring *ring)
{
	vec_each (channel, &counters->channels) {
		if (!channel_serves(channel, ring->cpu) || channel->whole_cpu != (tid < 0))
			continue;
		int group = channel->follows ? counters->open.at[counters->open.count - 1].fd : -1;
		struct open_counter counter = {
			.fd = perf_open(&channel->stream.attr, tid, (int)ring->cpu, group),
			.ring = ring - counters->rings.at,
			.channel = channel};
		if (counter.fd < 0 && errno == ESRCH)
			return NULL;
		if (counter.fd < 0)
			return access_explain(counters->machine,
					      channel->event ? channel->event
							     : counters->channels.at->event,
					      errno);
		bool joined = ioctl(counter.fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0 &&
			      ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.id) == 0;
		vec_push(&counters->open, counter);
		if (!joined)
			return error_os(errno, "direct an event to the buffer of CPU %u",
					ring->cpu);
		map_put_pointer(&counters->by_id, counter.id, &channel->stream);
	}
	return NULL;
}

static struct error *open_on_thread(struct counters *counters, pid_t tid)
{
	vec_each (ring, &counters->rings)
		TRY(open_on_ring(counters, tid, ring));
	return NULL;
}

// A thread that starts meanwhile may or may not inherit events, so it gets its own as well.
static struct error *attach(struct counters *counters)
{
	cleanup(map_free) struct map attached = {0};
	for (int round = 0; round < ATTACH_ROUNDS; round++) {
		size_t before = attached.count;
		autostrings string_vec threads = {0};
		file_list(&threads, "/proc/%d/task", counters->target.pid);
		vec_each (name, &threads) {
			pid_t tid = (pid_t)strtol(*name, NULL, 10);
			if (!map_get(&attached, tid))
				TRY(open_on_thread(counters, tid));
			map_put(&attached, tid, 1);
		}
		if (attached.count == before)
			break;
		counters->may_repeat = round > 0;
	}
	return getpgid(counters->target.pid) >= 0
		       ? NULL
		       : error_new("process %d has ended", counters->target.pid);
}

struct error *counters_open(struct counters *counters, const struct machine *machine,
			    const event_vec *events, struct target target, string_vec *notes)
{
	*counters = (struct counters){.machine = machine, .target = target};
	double sample_rate = 0;
	vec_each (event, events)
		sample_rate += event_sample_rate(event);
	TRY(open_rings(counters, sample_rate));
	add_channels(counters, events, notes);
	TRY(open_on_thread(counters, -1));
	if (target.kind == TARGET_PROCESS)
		return attach(counters);
	return target.kind == TARGET_COMMAND ? open_on_thread(counters, target.pid) : NULL;
}

// A reference is enabled after its events and disabled before them, so that they miss none of it.
void counters_enable(struct counters *counters, bool enable)
{
	for (size_t i = 0, count = counters->open.count; i < count; i++) {
		const struct open_counter *counter = &counters->open.at[enable ? i : count - 1 - i];
		if (!enable || !counter->channel->stream.attr.enable_on_exec)
			ioctl(counter->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
			      0);
	}
}

// What a descriptor gives. `lost` stays 0 before Linux 6.0, and all of it if the read fails.
struct counter_values {
	struct count_reading reading;
	uint64_t lost;
};

static struct counter_values read_values(const struct open_counter *counter)
{
	struct counter_values values = {0};
	return read(counter->fd, &values, sizeof(values)) > 0 ? values : (struct counter_values){0};
}

struct count_reading counter_read(const struct open_counter *counter)
{
	return read_values(counter).reading;
}

struct count_reading counter_read_gain(struct open_counter *counter)
{
	// The kernel's times for a running task's children are estimates, which can step back.
	struct count_reading before = counter->seen, now = counter_read(counter);
	counter->seen.enabled_ns = MAX(before.enabled_ns, now.enabled_ns);
	counter->seen.running_ns = MAX(before.running_ns, now.running_ns);
	return (struct count_reading){.enabled_ns = counter->seen.enabled_ns - before.enabled_ns,
				      .running_ns = counter->seen.running_ns - before.running_ns};
}

const struct ring *counters_ring(const struct counters *counters, uint32_t cpu)
{
	vec_each (ring, &counters->rings)
		if (ring->cpu == cpu)
			return ring;
	return NULL;
}

// A new CPU adds only a little to what a user may lock, and a small ring is better than none.
static struct error *add_late_ring(struct counters *counters, uint32_t cpu)
{
	for (size_t size = counters->ring_size;; size /= 2) {
		struct error *error = add_ring(counters, cpu, size);
		if (!error || !lacks_locked_memory(error) || size <= SMALLEST_RING)
			return error;
		error_free(error);
	}
}

static void close_whole_cpu(struct counters *counters, uint32_t cpu)
{
	size_t kept = 0;
	vec_each (counter, &counters->open) {
		if (counters->rings.at[counter->ring].cpu != cpu || !counter->channel->whole_cpu) {
			counters->open.at[kept++] = *counter;
			continue;
		}
		counters->lost_by_closed += read_values(counter).lost;
		close(counter->fd);
	}
	counters->open.count = kept;
}

struct error *counters_add_cpu(struct counters *counters, uint32_t cpu)
{
	close_whole_cpu(counters, cpu);
	if (!counters_ring(counters, cpu))
		TRY(add_late_ring(counters, cpu));
	return open_on_ring(counters, -1, counters_ring(counters, cpu));
}

struct error *counters_add_thread(struct counters *counters, pid_t tid, uint32_t cpu)
{
	vec_each (channel, &counters->channels)
		channel->stream.attr.enable_on_exec = 0; // a command's exec is past
	return open_on_ring(counters, tid, counters_ring(counters, cpu));
}

uint64_t counters_lost(const struct counters *counters)
{
	uint64_t lost = counters->lost_by_closed;
	vec_each (counter, &counters->open)
		lost += read_values(counter).lost;
	return lost;
}
