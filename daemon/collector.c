// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>

#include "daemon/choice.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/event/hardware.h"
#include "libop/event/pmu.h"

// Writes begin early, so that symbols are read while the program runs and not after it.
#define FIRST_FLUSH_NS (40 * NS_PER_MS)
#define FLUSH_NS NS_PER_S

enum { MANY_FORKS = 8 };

static bool has_addresses(const struct event *event)
{
	return event->decoded || event->unit == UNIT_IBS_OP ||
	       (event->encodings.at->attr.sample_type & PERF_SAMPLE_ADDR);
}

struct error *collector_create(const struct collector_options *options, struct collector **ret)
{
	struct collector *collector = xcalloc(1, sizeof(*collector));
	machine_init_here(&collector->machine);
	collector->silence =
		(struct silence){.counters = &collector->counters, .events = &collector->events};
	debug_search_init(&collector->search);
	collector->search.log = options->log;
	collector->search.distrust = options->target.kind == TARGET_SYSTEM;
	struct error *error = choose_events(collector, options);
	if (error)
		collector_destroy(collector);
	else
		*ret = collector;
	return error;
}

// Takes a value of collector->anchors.
static void close_anchors(uint64_t held)
{
	for (; held; held >>= 32)
		if ((uint32_t)held)
			close((int)(uint32_t)held - 1);
}

void collector_destroy(struct collector *collector)
{
	if (!collector)
		return;
	order_free(&collector->queue);
	drain_stop(&collector->drain);
	counters_close(&collector->counters);
	late_cpus_deinit(&collector->late_cpus);
	recorder_destroy(collector->recorder);
	map_free(&collector->chosen);
	for (struct map_slot *slot = NULL; (slot = map_next(&collector->anchors, slot));)
		close_anchors(slot->value);
	map_free(&collector->anchors);
	map_free(&collector->forks);
	events_free(&collector->events);
	strings_free(&collector->notes);
	error_free(collector->no_room);
	debug_search_deinit(&collector->search);
	machine_deinit(&collector->machine);
	free(collector);
}

bool collector_sees_kernel(const struct collector *collector)
{
	vec_each (event, &collector->events)
		if (event->kernel)
			return true;
	return false;
}

static void declare_events(struct collector *collector)
{
	vec_each (event, &collector->events) {
		if (event->at_switch) // it is the last
			break;
		struct metric metric = {.count = event->count,
					.unit_mask = event->unit_mask,
					.frequency_hz = event->frequency_hz};
		metric.flags |= (event->kernel ? 0 : METRIC_USER_ONLY) |
				(event->user ? 0 : METRIC_KERNEL_ONLY) |
				(event->nanoseconds ? METRIC_NANOSECONDS : 0);
		metric.flags |= event->filtered ? METRIC_FILTERED : 0;
		struct event_declaration declaration = {.name = event->name,
							.description = event->description,
							.metric = metric,
							.unit = event->unit,
							.asked = event->derived,
							.secondary = event->secondary,
							.decoded = event->decoded,
							.has_addresses = has_addresses(event)};
		if (event->decoded)
			profile_add_fact(&collector->recorder->sink.profile, FACT_MEMORY_SOURCE,
					 "timer");
		if (event->unit != UNIT_PLAIN)
			declaration.cpu = hardware_ibs_cpu(&collector->machine);
		if (event->unit == UNIT_IBS_OP)
			collector->recorder->logs.wanted =
				event->unit_mask & (IBS_LOG_MEMORY | IBS_LOG_BRANCHES);
		recorder_add_event(collector->recorder, &declaration);
	}
}

static void declare_facts(struct collector *collector, const struct collector_options *options)
{
	struct profile *profile = &collector->recorder->sink.profile;
	const struct machine *machine = &collector->machine;
	autofree char *copy = format_text("%zu", collector->counters.smallest_copy);
	profile_add_fact(profile, FACT_COMMAND, options->command);
	machine_add_facts(machine, profile);
	profile_add_fact(profile, FACT_STACK_COPY, copy);
	if (options->memory)
		profile_add_fact(profile, FACT_MEMORY, "yes");
	if (options->merge)
		profile_add_fact(profile, FACT_MERGE, options->merge);
	if (options->separate_thread)
		profile_add_fact(profile, FACT_SEPARATE, "thread");
	if (options->separate_cpu)
		profile_add_fact(profile, FACT_SEPARATE, "cpu");
	vec_each (pmu, &machine->core_pmus) {
		autofree char *cpus = pmu_read(machine, *pmu, ".", "cpus");
		autofree char *cores = cpus ? format_text("%s is cpu:%s", *pmu, cpus) : NULL;
		if (cores)
			profile_add_fact(profile, FACT_CORES, cores);
	}
	vec_each (note, &collector->notes)
		profile_add_fact(profile, FACT_NOTE, *note);
}

static void log_set_up(const struct counters *counters, FILE *log)
{
	fprintf(log, "%zu rings of %zu KiB, %zu descriptors\n", counters->rings.count,
		counters->ring_size >> 10, counters->open.count);
	vec_each (channel, &counters->channels) {
		const struct perf_event_attr *attr = &channel->stream.attr;
		fprintf(log,
			"attr: type %u config %#llx config1 %#llx config2 %#llx %s %llu precise_ip %u exclude_kernel %u stack %u\n",
			attr->type, attr->config, attr->config1, attr->config2,
			attr->freq ? "frequency" : "period", attr->sample_period,
			(unsigned)attr->precise_ip, (unsigned)attr->exclude_kernel,
			attr->sample_stack_user);
	}
}

static void read_running_processes(struct collector *collector, uint64_t since_ns)
{
	struct target target = collector->counters.target;
	autostrings string_vec names = {0};
	if (target.kind == TARGET_PROCESS)
		strings_add(&names, "%d", target.pid);
	else
		file_list(&names, "/proc");
	vec_each (name, &names) {
		uint32_t pid = strtoul(*name, NULL, 10);
		if (pid)
			tasks_read_process(&collector->recorder->tasks, pid);
		if (pid && collector->recorder->objects)
			objects_read_process(collector->recorder->objects, pid);
		if (pid && collector->recorder->schedule)
			schedule_adopt(collector->recorder->schedule, pid, NULL, since_ns);
	}
	if (target.kind == TARGET_SYSTEM)
		cgroups_read(&collector->recorder->tasks.cgroups);
}

static void follow_cpus(struct collector *collector);

void collector_resume(struct collector *collector)
{
	if (collector->sampling)
		return;
	if (collector->started_ns)
		follow_cpus(collector);
	collector->sampling = true;
	// In this order, no mapping can fall between the two.
	uint64_t since_ns = monotonic_ns();
	counters_enable(&collector->counters, true);
	if (collector->counters.target.kind == TARGET_COMMAND)
		return;
	collector->recorder->tasks.losses++; // of whatever happened during a pause
	read_running_processes(collector, since_ns);
}

struct error *collector_open(struct collector *collector, const struct collector_options *options)
{
	access_raise_limits();
	struct target target = options->target;
	target.switches = options->off_cpu;
	vec_each (event, &collector->events)
		target.data_mappings |= has_addresses(event);
	late_cpus_init(&collector->late_cpus, &collector->machine, &collector->events, target.kind);
	TRY(counters_open(&collector->counters, &collector->machine, &collector->events, target,
			  &collector->notes));
	if (options->log)
		log_set_up(&collector->counters, options->log);
	return NULL;
}

struct error *collector_start(struct collector *collector, const struct collector_options *options,
			      struct session *session)
{
	// Batches and debug sections come and go; the heap should keep their pages.
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TRIM_THRESHOLD, 16 << 20);
	struct recorder_options recording = {
		.live = true, .search = &collector->search, .paths = &collector->paths};
	TRY(recorder_create(session, &recording, &collector->recorder));
	struct tasks *tasks = &collector->recorder->tasks;
	if (collector_sees_kernel(collector) || options->vmlinux)
		TRY(modules_map_kernel(&tasks->modules, options->vmlinux, &tasks->kernel));
	struct target target = collector->counters.target;
	declare_events(collector);
	declare_facts(collector, options);
	strings_split(&collector->recorder->only_images, options->images ? options->images : "",
		      ",");
	if (options->off_cpu)
		collector->recorder->schedule = schedule_create(
			tasks, &collector->recorder->contexts, target.kind == TARGET_SYSTEM);
	TRY(drain_start(&collector->drain, &collector->counters));
	collector->feed = options->feed;
	if (collector->feed) {
		collector->recorder->objects->retire = feed_retire;
		collector->recorder->objects->coverage = feed_coverage;
		collector->recorder->objects->retire_context = collector->feed;
		collector->recorder->objects->is_sparse = !options->memory;
		collector->recorder->objects->watches = options->waste;
		if (options->waste)
			feed_start_watching(collector->feed, collector->recorder, options->waste,
					    options->frequency_hz,
					    collector->machine.core_pmus.count);
		TRY(feed_listen(collector->feed, collector->drain.ready));
	}
	if (target.kind == TARGET_COMMAND)
		TRY(session_prepare_commit(session));
	if (!options->paused)
		collector_resume(collector);
	collector->started_ns = monotonic_ns();
	collector->flush_ns = collector->started_ns + FIRST_FLUSH_NS;
	return NULL;
}

struct error *collector_open_logs(struct collector *collector)
{
	autofree char *failure = error_to_message(
		ibs_logs_open(&collector->recorder->logs, collector->recorder->sink.session));
	if (failure)
		strings_add(&collector->notes, "There is no IBS log: %s.", failure);
	return NULL;
}

int collector_fd(const struct collector *collector)
{
	return collector->drain.ready;
}

int collector_timeout_ms(const struct collector *collector)
{
	uint64_t now_ns = monotonic_ns();
	return collector->flush_ns > now_ns && !collector->drain.backlog
		       ? (int)((collector->flush_ns - now_ns) / NS_PER_MS + 1)
		       : 0;
}

static uint64_t stream_key(uint32_t tid, uint32_t cpu, uint32_t event)
{
	return map_key(tid, cpu * EVENT_LIMIT + event);
}

// Of two events that sample one thread, the first that is heard from counts.
static bool is_repeat(struct collector *collector, const struct record *record)
{
	if (record->type == PERF_RECORD_EXIT)
		vec_each (ring, &collector->counters.rings)
			for (uint32_t event = 0; event < collector->events.count; event++)
				map_remove(&collector->chosen,
					   stream_key(record->tid, ring->cpu, event));
	if (record->type != PERF_RECORD_SAMPLE)
		return false;
	uint64_t key = stream_key(record->tid, record->cpu, record->event->index),
		 chosen = map_get(&collector->chosen, key);
	if (!chosen)
		map_put(&collector->chosen, key, record->sample.id);
	return chosen && chosen != record->sample.id;
}

// Whether it is a sample that the kernel would have left out if it could.
static bool is_unwanted(const struct collector *collector, const struct record *record)
{
	const struct channel *channel = (const struct channel *)record->event;
	if (record->type != PERF_RECORD_SAMPLE || !channel->event || !channel->event->by_ibs)
		return false;
	bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER;
	if (in_kernel ? !channel->event->kernel : !channel->event->user)
		return true;
	// Only the target's own forks and execs are tracked, so any other process is unknown.
	return channel->whole_cpu && collector->counters.target.kind != TARGET_SYSTEM &&
	       !map_get(&collector->recorder->tasks.processes, record->pid);
}

/*
 * Returns a value for collector->anchors. Before Linux 6.2, a task's hardware events are swapped
 * apart from its software ones, and need an anchor of their own kind. Being disabled, it takes no
 * counter.
 */
static uint64_t open_anchors(const struct counters *counters, pid_t tid)
{
	struct perf_event_attr attr = perf_dummy_attr();
	int software = perf_open(&attr, tid, -1, -1), hardware = -1;
	attr.type = PERF_TYPE_HARDWARE;
	attr.config = PERF_COUNT_HW_CPU_CYCLES;
	vec_each (channel, &counters->channels)
		if (hardware < 0 && channel->needs_counter && !channel->whole_cpu)
			hardware = perf_open(&attr, tid, -1, -1);
	return map_key(hardware + 1, software + 1);
}

/*
 * At a switch between a task and its child, the kernel swaps their inherited events. A brief child
 * thus ends with the period that its parent had begun, and a task that keeps starting them is never
 * sampled. An event that is not inherited stops the swapping. That makes switches dearer, so a task
 * gets one only once it has started several others while others end.
 */
static void keep_periods_with_parents(struct collector *collector, const struct record *record)
{
	if (record->type == PERF_RECORD_EXIT) {
		collector->saw_exit = true;
		close_anchors(map_get(&collector->anchors, record->tid));
		map_remove(&collector->anchors, record->tid);
		map_remove(&collector->forks, record->tid);
	}
	if (record->type != PERF_RECORD_FORK || !collector->saw_exit)
		return;
	uint32_t parent = record->parent.tid;
	uint64_t forks = map_get(&collector->forks, parent) + 1;
	map_put(&collector->forks, parent, forks);
	uint64_t held = forks == MANY_FORKS ? open_anchors(&collector->counters, (pid_t)parent) : 0;
	if (held)
		map_put(&collector->anchors, parent, held);
}

static void deliver(void *context, const struct record *record)
{
	struct collector *collector = context;
	if (record && collector->counters.target.kind != TARGET_SYSTEM)
		keep_periods_with_parents(collector, record);
	if (record && collector->feed)
		feed_advance(collector->feed, collector->recorder, record->time_ns);
	bool is_kept =
		!record || !(is_unwanted(collector, record) ||
			     (collector->counters.may_repeat && is_repeat(collector, record)));
	if (record)
		silence_take(&collector->silence, record, is_kept);
	if (is_kept)
		recorder_take(collector->recorder, record);
}

// Returns the time up to which everything has been taken in, or 0 if nothing was waiting.
static uint64_t take_batch(struct collector *collector)
{
	struct batch *batch = drain_next(&collector->drain);
	if (!batch)
		return 0;
	uint64_t complete_ns = batch->complete_ns;
	vec_each (record, &batch->records)
		vec_push(&collector->queue, *record);
	recorder_lose(collector->recorder, batch->dropped);
	drain_release(&collector->drain, batch);
	if (collector->feed)
		feed_refresh(collector->feed);
	order_release(&collector->queue, complete_ns, deliver, collector);
	if (collector->feed)
		feed_advance(collector->feed, collector->recorder, complete_ns);
	collector->recorder->time_ns = complete_ns;
	return complete_ns;
}

// Takes in everything that has happened so far, and little that comes after.
static void catch_up(struct collector *collector)
{
	uint64_t now_ns = monotonic_ns();
	drain_now(&collector->drain);
	for (uint64_t taken_ns; (taken_ns = take_batch(collector)) && taken_ns < now_ns;)
		continue;
}

// Call it before each write, when every sample that has been taken in is older than the reading.
static void read_times(struct collector *collector)
{
	autovec time_gain_vec gains = {0};
	multiplexing_read(&collector->multiplexing, &collector->counters, &gains);
	recorder_take_times(collector->recorder, &gains, !collector->sampling);
}

static void explain_silence(struct collector *collector, bool is_end)
{
	if (!silence_read(&collector->silence, is_end))
		return;
	catch_up(collector);
	silence_explain(&collector->silence, is_end, collector->recorder);
}

static void follow_cpus(struct collector *collector)
{
	if (!late_cpus_look(&collector->late_cpus))
		return;
	catch_up(collector);
	late_cpus_open(&collector->late_cpus, &collector->drain, collector->recorder);
	if (!collector->sampling)
		return;
	counters_enable(&collector->counters, true);
	catch_up(collector);
	late_cpus_make_up(&collector->late_cpus, collector->counters.target, collector->recorder);
}

static void take_news(struct collector *collector)
{
	string_vec *news = &collector->recorder->sink.news;
	vec_each (item, news)
		if (!strings_contain(&collector->notes, *item))
			vec_push(&collector->notes, take(*item));
	strings_free(news);
}

// The events stay on during a pause, so that no process or mapping goes unseen.
static struct error *pause_while_full(struct collector *collector)
{
	error_free(collector->no_room);
	collector->no_room = recorder_reserve(collector->recorder);
	if (collector->no_room && collector->no_room->errnum == EFBIG)
		return take(collector->no_room); // no wait makes a file's limit larger
	if (collector->no_room && !collector->recorder->counts[COUNT_PAUSED_MS])
		strings_add(&collector->notes, "Recording pauses until there is room: %s.",
			    collector->no_room->message);
	return recorder_set_paused(collector->recorder, collector->no_room);
}

struct error *collector_step(struct collector *collector)
{
	if (collector->feed && feed_was_called(collector->feed))
		catch_up(collector);
	// Under a backlog, what has been taken in is written on time all the same.
	while (take_batch(collector) && monotonic_ns() < collector->flush_ns)
		continue;
	uint64_t now_ns = monotonic_ns();
	if (now_ns < collector->flush_ns)
		return NULL;
	collector->flush_ns = now_ns + MIN(FLUSH_NS, now_ns - collector->started_ns);
	follow_cpus(collector);
	explain_silence(collector, false);
	if (collector->sampling)
		read_times(collector);
	TRY(recorder_flush(collector->recorder));
	if (collector->recorder->sink.session->is_daemon)
		return NULL; // its service pauses it, and logs the news
	if (session_has_lost_broker())
		return collector_finish(collector);
	take_news(collector);
	return pause_while_full(collector);
}

static void settle(struct collector *collector, enum settling settling)
{
	struct recorder *recorder = collector->recorder;
	catch_up(collector);
	read_times(collector);
	recorder_settle_losses(recorder, counters_lost(&collector->counters));
	if (recorder->schedule)
		schedule_settle(recorder->schedule, recorder->time_ns, settling);
}

void collector_pause(struct collector *collector)
{
	if (!collector->sampling)
		return;
	follow_cpus(collector); // to count the time of one that has only just come
	collector->sampling = false;
	counters_enable(&collector->counters, false);
	settle(collector, SETTLE_AND_STOP);
}

struct error *collector_end_part(struct collector *collector)
{
	return recorder_end_part(collector->recorder);
}

struct error *collector_sync(struct collector *collector, bool end_part)
{
	follow_cpus(collector);
	settle(collector, SETTLE_ALL);
	return (end_part ? recorder_end_part : recorder_flush_now)(collector->recorder);
}

struct error *collector_finish(struct collector *collector)
{
	collector_pause(collector);
	explain_silence(collector, true);
	autofree char *trouble = collector->feed ? feed_watching_trouble(collector->feed) : NULL;
	if (trouble) {
		sink_note(&collector->recorder->sink, "%s", trouble);
		strings_add(&collector->notes, "%s", trouble);
	}
	if (collector->no_room)
		error_free(pause_while_full(collector)); // a failure shows again below
	struct error *error = recorder_finish(collector->recorder);
	take_news(collector);
	event_times_explain(&collector->recorder->scaling.totals, &collector->notes);
	uint64_t unstored = collector->recorder->counts[COUNT_UNSTORED];
	if (!unstored)
		return error;
	autofree char *gap = format_text("%" PRIu64 " samples were left out for lack of room",
					 unstored),
		      *failure = error_to_message(error);
	if (failure)
		return error_new("%s: %s", gap, failure);
	if (collector->no_room)
		return error_new("%s, and those before are stored: %s", gap,
				 collector->no_room->message);
	strings_add(&collector->notes, "%s.", gap);
	return NULL;
}
