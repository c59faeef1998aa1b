// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/meters.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "libop/base/file.h"
#include "libop/event/access.h"

enum { ATTACH_ROUNDS = 8 };

static int compare_ids(const void *left, const void *right, void *unused)
{
	(void)unused;
	return compare_u64(*(const uint32_t *)left, *(const uint32_t *)right);
}

static void sort_distinct(id_vec *ids)
{
	vec_sort(ids, compare_ids, NULL);
	size_t kept = 0;
	vec_each (id, ids)
		if (!kept || *id != ids->at[kept - 1])
			ids->at[kept++] = *id;
	ids->count = kept;
}

static bool has_id(const id_vec *ids, uint32_t wanted)
{
	vec_each (id, ids)
		if (*id == wanted)
			return true;
	return false;
}

// A thread that has ended meanwhile is no error.
static struct error *open_meter(const struct meters *meters, const struct event *event,
				uint32_t place, struct meter *meter)
{
	bool by_cpu = meters_are_by_cpu(meters);
	vec_each (encoding, &event->encodings) {
		if (encoding->whole_cpu && !by_cpu)
			return error_new(
				"event %s belongs to a part that CPUs share, and not to a task; count it with --system-wide",
				event->name);
		if (by_cpu && encoding->cpus.count && !has_id(&encoding->cpus, place))
			continue;
		struct perf_event_attr attr = encoding->attr;
		attr.inherit = meters->scope == SCOPE_COMMAND || meters->scope == SCOPE_PROCESSES;
		attr.enable_on_exec = meters->scope == SCOPE_COMMAND;
		int fd = perf_open(&attr, by_cpu ? -1 : (pid_t)place, by_cpu ? (int)place : -1, -1);
		if (fd >= 0)
			vec_push(&meter->fds, fd);
		else if (errno != ESRCH)
			return access_explain(meters->machine, event, errno);
	}
	return NULL;
}

static struct error *open_places(struct meters *meters)
{
	sort_distinct(&meters->places);
	size_t events = meters->events->count;
	vec_extend(&meters->all, meters->places.count * events);
	for (size_t i = 0; i < meters->all.count; i++)
		TRY(open_meter(meters, &meters->events->at[i % events],
			       meters->places.at[i / events], &meters->all.at[i]));
	return NULL;
}

static void close_places(struct meters *meters)
{
	vec_each (meter, &meters->all) {
		vec_each (fd, &meter->fds)
			close(*fd);
		vec_free(&meter->fds);
	}
	vec_free(&meters->all);
}

static void list_threads(const id_vec *processes, id_vec *threads)
{
	autostrings string_vec names = {0};
	threads->count = 0;
	vec_each (pid, processes) {
		file_list(&names, "/proc/%u/task", *pid);
		vec_each (name, &names)
			vec_push(threads, strtoul(*name, NULL, 10));
		strings_free(&names);
	}
}

static bool has_new_thread(const struct meters *meters, const id_vec *processes)
{
	autovec id_vec now = {0};
	list_threads(processes, &now);
	vec_each (tid, &meters->places)
		vec_push(&now, *tid);
	sort_distinct(&now);
	return now.count > meters->places.count;
}

// A thread that starts meanwhile may or may not inherit events, so then all are opened anew.
static struct error *attach(struct meters *meters, const id_vec *processes, string_vec *notes)
{
	for (int round = 0; round < ATTACH_ROUNDS; round++) {
		close_places(meters);
		list_threads(processes, &meters->places);
		TRY(open_places(meters));
		if (!has_new_thread(meters, processes))
			return NULL;
	}
	strings_add(
		notes,
		"Threads kept starting while the counters were opened, so a few may be left out.");
	return NULL;
}

static struct error *choose_cpus(struct meters *meters, const id_vec *cpus)
{
	machine_online_cpus(meters->machine, &meters->places);
	vec_each (cpu, cpus)
		if (!has_id(&meters->places, *cpu))
			return error_new("CPU %u is not on line; 'lscpu' lists those that are",
					 *cpu);
	if (meters->scope == SCOPE_CPUS)
		vec_copy(&meters->places, cpus);
	return access_check(-1, (int)meters->places.at[0]);
}

struct error *meters_open(struct meters *meters, const struct machine *machine,
			  const event_vec *events, enum scope scope, const id_vec *ids,
			  string_vec *notes)
{
	*meters = (struct meters){.machine = machine, .events = events, .scope = scope};
	if (meters_are_by_cpu(meters)) {
		TRY(choose_cpus(meters, ids));
		vec_each (event, events)
			if (event->nanoseconds)
				strings_add(notes, "On a CPU, %s counts idle time too.",
					    event->name);
		return open_places(meters);
	}
	vec_each (id, ids)
		TRY(access_check((pid_t)*id, -1));
	vec_copy(&meters->places, ids);
	TRY(scope == SCOPE_PROCESSES ? attach(meters, ids, notes) : open_places(meters));
	vec_each (meter, &meters->all)
		if (meter->fds.count)
			return NULL;
	return error_new("there is nothing to count: the %s ended",
			 scope == SCOPE_THREADS ? "threads have" : "processes have");
}

void meters_close(struct meters *meters)
{
	close_places(meters);
	vec_free(&meters->places);
}

void meters_enable(const struct meters *meters, bool enable)
{
	if (enable && meters->scope == SCOPE_COMMAND)
		return;
	vec_each (meter, &meters->all)
		vec_each (fd, &meter->fds)
			ioctl(*fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

// The kernel's times for a running task's children are estimates, which can step back.
static uint64_t advance(uint64_t *seen, uint64_t now)
{
	uint64_t gain = now - MIN(now, *seen);
	*seen += gain;
	return gain;
}

struct error *meters_read(struct meters *meters)
{
	vec_each (meter, &meters->all) {
		// On several kinds of core, a task's events take turns within the same time.
		struct count_reading sum = {0}, part;
		vec_each (fd, &meter->fds) {
			if (read(*fd, &part, sizeof(part)) != sizeof(part))
				return error_os(errno, "read a counter");
			sum.value += part.value;
			sum.running_ns += part.running_ns;
			sum.enabled_ns = MAX(sum.enabled_ns, part.enabled_ns);
		}
		meter->gain.value = advance(&meter->seen.value, sum.value);
		meter->gain.enabled_ns = advance(&meter->seen.enabled_ns, sum.enabled_ns);
		meter->gain.running_ns = advance(&meter->seen.running_ns, sum.running_ns);
	}
	return NULL;
}

struct estimate meters_estimate(const struct meters *meters, size_t event, size_t first,
				size_t count)
{
	struct estimate estimate = {0};
	long double scaled = 0, enabled_ns = 0, running_ns = 0, unseen_ns = 0;
	for (size_t place = first; place < first + count; place++) {
		const struct meter *meter = &meters->all.at[place * meters->events->count + event];
		struct count_reading gain = meter->gain;
		gain.running_ns = MIN(gain.running_ns, gain.enabled_ns);
		estimate.is_known |= meter->fds.count > 0;
		estimate.counted += gain.value;
		enabled_ns += gain.enabled_ns;
		running_ns += gain.running_ns;
		unseen_ns += gain.running_ns ? 0 : gain.enabled_ns;
		scaled += gain.value *
			  (gain.running_ns ? (long double)gain.enabled_ns / gain.running_ns : 1);
	}
	// A task that never ran had no events; a place that never had a counter is like the others.
	estimate.is_known &= running_ns > 0 || enabled_ns == 0;
	if (running_ns > 0)
		scaled *= enabled_ns / (enabled_ns - unseen_ns);
	estimate.scaled = (uint64_t)MIN(scaled + 0.5L, (long double)UINT64_MAX);
	estimate.percent = !estimate.is_known ? 0
			   : enabled_ns > 0   ? (double)(100 * running_ns / enabled_ns)
					      : 100;
	return estimate;
}
