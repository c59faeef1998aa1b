// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/late_cpus.h"

#include "libop/base/file.h"
#include "libop/base/proc_stat.h"

void late_cpus_init(struct late_cpus *late, const struct machine *machine, event_vec *events,
		    enum target_kind target)
{
	bool has_whole_cpus = target == TARGET_SYSTEM;
	vec_each (event, events)
		has_whole_cpus |= event->encodings.at->whole_cpu;
	uint64_t now_ns = clock_ns(CLOCK_BOOTTIME), tick_ns = NS_PER_S / sysconf(_SC_CLK_TCK);
	*late = (struct late_cpus){.events = events, .started_ns = now_ns - now_ns % tick_ns};
	hotplug_init(&late->hotplug, machine, has_whole_cpus);
}

void late_cpus_deinit(struct late_cpus *late)
{
	hotplug_deinit(&late->hotplug);
	vec_free(&late->arrivals);
}

// Lists the target's live processes, and reads those whose forks were missed.
static void find_processes(const struct late_cpus *late, struct target target,
			   struct recorder *recorder, id_vec *pids)
{
	autostrings string_vec names = {0};
	file_list(&names, "/proc");
	vec_each (name, &names) {
		uint32_t pid = strtoul(*name, NULL, 10);
		struct proc_stat stat;
		if (!pid || !proc_stat_read(pid, pid, &stat))
			continue;
		bool is_known = recorder_knows_process(recorder, pid);
		bool is_new_child = recorder_knows_process(recorder, stat.parent) &&
				    stat.started_ns >= late->started_ns;
		if (!is_known && !is_new_child && target.kind != TARGET_SYSTEM &&
		    (pid_t)pid != target.pid)
			continue;
		if (!is_known)
			recorder_read_process(recorder, pid);
		vec_push(pids, pid);
	}
}

// As for --pid, a thread that starts meanwhile may or may not inherit events, and gets its own too.
static struct error *add_threads(const struct late_cpus *late, struct drain *drain,
				 struct recorder *recorder, uint32_t cpu)
{
	cleanup(map_free) struct map added = {0};
	struct error *first = NULL;
	for (size_t round = 0, before = SIZE_MAX; round < ATTACH_ROUNDS && added.count != before;
	     round++) {
		before = added.count;
		autovec id_vec pids = {0};
		autostrings string_vec threads = {0};
		find_processes(late, drain->counters->target, recorder, &pids);
		vec_each (pid, &pids)
			file_list(&threads, "/proc/%u/task", *pid);
		vec_each (name, &threads) {
			pid_t tid = (pid_t)strtol(*name, NULL, 10);
			if (map_put(&added, tid, 1))
				continue;
			drain->counters->may_repeat |= round > 0;
			struct error *error = drain_add_thread(drain, tid, cpu);
			error_free(first ? error : NULL);
			first = first ?: error;
		}
	}
	return first;
}

static bool lacks_encodings(const event_vec *events, uint32_t cpu)
{
	vec_each (event, events)
		vec_each (encoding, &event->encodings)
			if (!encoding->cpus.count || encoding->whole_cpu ||
			    ids_contain(&encoding->cpus, cpu))
				return false;
	return true;
}

// Takes the error.
static void tell(struct recorder *recorder, uint32_t cpu, const char *what, struct error *error)
{
	autofree char *cause = error_to_message(error),
		      *text = format_text("CPU %u came on line, but %s: %s.", cpu, what, cause);
	recorder_announce(recorder, text);
}

static void add_cpu(struct late_cpus *late, struct drain *drain, struct recorder *recorder,
		    uint32_t cpu)
{
	struct counters *counters = drain->counters;
	bool lacks_threads =
		counters->target.kind != TARGET_SYSTEM && !counters_ring(counters, cpu);
	struct error *error = drain_add_cpu(drain, cpu);
	if (error && hotplug_put_back(&late->hotplug, cpu))
		tell(recorder, cpu, "cannot be sampled", take(error));
	error_free(error);
	if (lacks_threads && counters_ring(counters, cpu) &&
	    (error = add_threads(late, drain, recorder, cpu)))
		tell(recorder, cpu, "some threads cannot be sampled there", error);
	if (lacks_encodings(late->events, cpu))
		tell(recorder, cpu, "is not sampled", error_new(HOTPLUG_OTHER_KIND));
}

bool late_cpus_look(struct late_cpus *late)
{
	late->arrivals.count = 0;
	late->unobserved_ms = hotplug_look(&late->hotplug, late->events, &late->arrivals);
	return late->arrivals.count;
}

void late_cpus_open(struct late_cpus *late, struct drain *drain, struct recorder *recorder)
{
	vec_each (cpu, &late->arrivals)
		add_cpu(late, drain, recorder, *cpu);
}

void late_cpus_make_up(const struct late_cpus *late, struct target target,
		       struct recorder *recorder)
{
	recorder_miss_cpu_time(recorder, late->arrivals.count * late->unobserved_ms);
	recorder_doubt_mappings(recorder);
	autovec id_vec pids = {0};
	find_processes(late, target, recorder, &pids);
	vec_each (pid, &pids)
		recorder_adopt_process(recorder, *pid, &late->arrivals,
				       recorder_status(recorder).time_ns);
}
