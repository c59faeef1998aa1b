// SPDX-License-Identifier: GPL-2.0-or-later
/* What sources tell the recorder beside their records, and what they may ask of it. */
#include "libop/attribute/recorder_state.h"

void recorder_add_fact(struct recorder *recorder, const char *key, const char *value)
{
	profile_add_fact(&recorder->sink.profile, key, value);
}

void recorder_add_machine_facts(struct recorder *recorder, const struct machine *machine)
{
	machine_add_facts(machine, &recorder->sink.profile);
}

struct error *recorder_map_kernel(struct recorder *recorder, const char *vmlinux)
{
	return modules_map_kernel(&recorder->tasks.modules, vmlinux, &recorder->tasks.kernel);
}

void recorder_set_origin(struct recorder *recorder, bool same_host, uint64_t realtime_offset_ns)
{
	recorder->tasks.modules.same_host = same_host;
	recorder->tasks.realtime_offset_ns = realtime_offset_ns;
}

void recorder_add_build_id(struct recorder *recorder, const char *path, const char *build_id)
{
	modules_add_build_id(&recorder->tasks.modules, path, build_id);
}

void recorder_follow_switches(struct recorder *recorder, bool whole_cpus)
{
	recorder->schedule = schedule_create(&recorder->tasks, &recorder->contexts, whole_cpus);
}

void recorder_follow_heap(struct recorder *recorder, struct heap_source source)
{
	recorder->heap_source = recorder->objects->source = source;
}

void recorder_follow_waste(struct recorder *recorder, const struct waste_options *options)
{
	waste_declare(&recorder->sink, options, true, &recorder->watches.shapes);
}

struct error *recorder_open_logs(struct recorder *recorder, unsigned wanted)
{
	recorder->logs.wanted = wanted;
	return ibs_logs_open(&recorder->logs, recorder->sink.session);
}

const struct walk *recorder_last_walk(const struct recorder *recorder)
{
	return &recorder->contexts.walk;
}

void recorder_doubt_mappings(struct recorder *recorder)
{
	recorder->tasks.losses++;
}

void recorder_miss_cpu_time(struct recorder *recorder, uint64_t ms)
{
	recorder->counts[COUNT_LATE_CPU_MS] += ms;
}

bool recorder_knows_process(const struct recorder *recorder, uint32_t pid)
{
	return map_get(&recorder->tasks.processes, pid);
}

void recorder_read_process(struct recorder *recorder, uint32_t pid)
{
	tasks_read_process(&recorder->tasks, pid);
}

void recorder_adopt_process(struct recorder *recorder, uint32_t pid, const id_vec *cpus,
			    uint64_t since_ns)
{
	if (recorder->objects)
		objects_read_process(recorder->objects, pid);
	if (recorder->schedule)
		schedule_adopt(recorder->schedule, pid, cpus, since_ns);
}

void recorder_read_cgroups(struct recorder *recorder)
{
	cgroups_read(&recorder->tasks.cgroups);
}

void recorder_settle_waits(struct recorder *recorder, enum settling settling)
{
	if (recorder->schedule)
		schedule_settle(recorder->schedule, recorder->time_ns, settling);
}

void recorder_note(struct recorder *recorder, const char *text)
{
	sink_note(&recorder->sink, "%s", text);
}

void recorder_announce(struct recorder *recorder, const char *text)
{
	recorder_note(recorder, text);
	strings_add(&recorder->sink.news, "%s", text);
}

struct recorder_status recorder_status(const struct recorder *recorder)
{
	return (struct recorder_status){.time_ns = recorder->time_ns,
					.time_us =
						tasks_time_us(&recorder->tasks, recorder->time_ns),
					.epoch = recorder->sink.epoch,
					.is_paused = recorder->paused_ns};
}

uint64_t recorder_count(const struct recorder *recorder, enum counter counter)
{
	return recorder->counts[counter];
}

size_t recorder_unwritten_entries(const struct recorder *recorder)
{
	return recorder->sink.entries.count;
}

uint64_t recorder_part_bytes(const struct recorder *recorder)
{
	return recorder->sink.part ? part_size(recorder->sink.part) : 0;
}

const event_times_vec *recorder_event_times(const struct recorder *recorder)
{
	return &recorder->scaling.totals;
}

string_vec recorder_take_news(struct recorder *recorder)
{
	string_vec news = recorder->sink.news;
	recorder->sink.news = (string_vec){0};
	return news;
}

struct symbolizer *recorder_symbolizer(const struct recorder *recorder)
{
	return recorder->sink.symbolizer;
}

struct error *recorder_check_logs(const struct recorder *recorder)
{
	vec_each (event, &recorder->events) {
		if (!event->ibs || event->ibs->fetch)
			continue;
		if ((recorder->logs.wanted & IBS_LOG_BRANCHES) &&
		    !ibs_cpu_has(&event->ibs->cpu, IBS_HAS_BRANCH_TARGET))
			return error_new(
				"the recording's CPU reports no branch targets; leave that log out");
		return NULL;
	}
	return recorder->logs.wanted
		       ? error_new(
				 "the IBS logs need op samples with their registers, as from 'perf record -R -e ibs_op//'")
		       : NULL;
}
