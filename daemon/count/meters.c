// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/count/meters.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/event/cores.h"
#include "libop/event/pmu.h"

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

static struct meter *meter_at(const struct meters *meters, size_t place, size_t index)
{
	return &meters->all.at[place * (meters->events->count + meters->clocks) + index];
}

// Returns 0 or an errno. A thread that has ended meanwhile is no error.
static int add_counter(const struct meters *meters, struct perf_event_attr attr, pid_t tid, int cpu,
		       const char *core_pmu, struct meter *meter)
{
	attr.inherit = meters->scope == SCOPE_COMMAND || meters->scope == SCOPE_PROCESSES;
	attr.enable_on_exec = meters->scope == SCOPE_COMMAND;
	int fd = perf_open(&attr, tid, cpu, -1);
	if (fd < 0)
		return errno == ESRCH ? 0 : errno;
	vec_push(&meter->counters, {.fd = fd, .core_pmu = core_pmu});
	return 0;
}

static struct error *open_meter(const struct meters *meters, const struct event *event,
				uint32_t place, struct meter *meter)
{
	bool by_cpu = meters_are_by_cpu(meters);
	vec_each (encoding, &event->encodings) {
		if (encoding->whole_cpu && !by_cpu)
			return error_new(
				"event %s belongs to a part that CPUs share, and not to a task; count it with --system-wide",
				event->name);
		if (by_cpu && !encoding_serves(encoding, place))
			continue;
		int failure = add_counter(meters, encoding->attr, by_cpu ? -1 : (pid_t)place,
					  by_cpu ? (int)place : -1, encoding->core_pmu, meter);
		if (failure)
			return access_explain(meters->machine, event, failure);
	}
	return NULL;
}

static struct error *open_clocks(const struct meters *meters, size_t kind)
{
	const char *pmu = meters->machine->core_pmus.at[kind];
	autovec id_vec cpus = {0};
	pmu_cpus(meters->machine, pmu, &cpus);
	struct perf_event_attr attr = perf_dummy_attr();
	attr.read_format = COUNT_READ_FORMAT;
	for (size_t place = 0; place < meters->places.count; place++) {
		vec_each (cpu, &cpus) {
			int failure = add_counter(
				meters, attr, (pid_t)meters->places.at[place], (int)*cpu, pmu,
				meter_at(meters, place, meters->events->count + kind));
			if (failure)
				return access_explain(meters->machine, meters->events->at, failure);
		}
	}
	return NULL;
}

static struct error *open_places(struct meters *meters)
{
	sort_distinct(&meters->places);
	size_t events = meters->events->count;
	vec_extend(&meters->all, meters->places.count * (events + meters->clocks));
	for (size_t place = 0; place < meters->places.count; place++)
		for (size_t event = 0; event < events; event++)
			TRY(open_meter(meters, &meters->events->at[event], meters->places.at[place],
				       meter_at(meters, place, event)));
	for (size_t kind = 0; kind < meters->clocks; kind++)
		TRY(open_clocks(meters, kind));
	return NULL;
}

static void close_places(struct meters *meters)
{
	vec_each (meter, &meters->all) {
		vec_each (counter, &meter->counters)
			close(counter->fd);
		vec_free(&meter->counters);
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
		if (!ids_contain(&meters->places, *cpu))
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
	vec_each (event, events)
		if (event->encodings.at->core_pmu && machine_is_hybrid(machine))
			meters->clocks = machine->core_pmus.count;
	vec_copy(&meters->places, ids);
	TRY(scope == SCOPE_PROCESSES ? attach(meters, ids, notes) : open_places(meters));
	vec_each (meter, &meters->all)
		if (meter->counters.count)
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
		vec_each (counter, &meter->counters)
			ioctl(counter->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
			      0);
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
		vec_each (counter, &meter->counters) {
			struct count_reading now, *seen = &counter->seen;
			if (read(counter->fd, &now, sizeof(now)) != sizeof(now))
				return error_os(errno, "read a counter");
			counter->gain.value = advance(&seen->value, now.value);
			counter->gain.enabled_ns = advance(&seen->enabled_ns, now.enabled_ns);
			counter->gain.running_ns = advance(&seen->running_ns, now.running_ns);
		}
	}
	return NULL;
}

// The share of a place's time in which a counter could have counted.
static long double share_of_kind(const struct meters *meters, size_t place, const char *core_pmu)
{
	long double all_ns = 0, there_ns = 0;
	for (size_t kind = 0; core_pmu && kind < meters->clocks; kind++) {
		vec_each (clock, &meter_at(meters, place, meters->events->count + kind)->counters) {
			all_ns += clock->gain.running_ns;
			there_ns += clock->core_pmu == core_pmu ? clock->gain.running_ns : 0;
		}
	}
	return all_ns > 0 ? there_ns / all_ns : 1;
}

static double percent_or_all(long double part, long double whole)
{
	return part < whole ? (double)(100 * part / whole) : 100;
}

// Each counter is scaled by itself, since kinds of core and places differ in their rates.
struct estimate meters_estimate(const struct meters *meters, size_t event, size_t first,
				size_t count)
{
	struct estimate estimate = {0};
	long double scaled = 0, all_ns = 0, possible_ns = 0, running_ns = 0, unseen_ns = 0;
	for (size_t place = first; place < first + count; place++) {
		uint64_t place_ns = 0;
		vec_each (counter, &meter_at(meters, place, event)->counters) {
			struct count_reading gain = counter->gain;
			long double could_ns =
				gain.enabled_ns * share_of_kind(meters, place, counter->core_pmu);
			estimate.is_known = true;
			estimate.counted += gain.value;
			// A CPU has several counters if it has come back, and a task has one for
			// each kind of core.
			place_ns = meters_are_by_cpu(meters) ? place_ns + gain.enabled_ns
							     : MAX(place_ns, gain.enabled_ns);
			possible_ns += could_ns;
			running_ns += MIN(gain.running_ns, gain.enabled_ns);
			unseen_ns += gain.running_ns ? 0 : could_ns;
			scaled += gain.value *
				  (gain.running_ns ? MAX(could_ns / gain.running_ns, 1) : 1);
		}
		all_ns += place_ns;
	}
	// A task that never ran had no events; a place that never had a counter is like the others.
	estimate.is_known &= running_ns > 0 || all_ns == 0;
	if (possible_ns > unseen_ns)
		scaled *= possible_ns / (possible_ns - unseen_ns);
	estimate.scaled = (uint64_t)MIN(scaled + 0.5L, (long double)UINT64_MAX);
	if (estimate.is_known) {
		estimate.percent = percent_or_all(running_ns, all_ns);
		estimate.percent_of_possible = percent_or_all(running_ns, possible_ns);
	}
	return estimate;
}
