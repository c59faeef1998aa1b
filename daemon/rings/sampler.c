// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/sampler.h"

#include "daemon/rings/late_cpus.h"
#include "daemon/rings/multiplexing.h"
#include "daemon/rings/silence.h"
#include "libop/base/file.h"
#include "libop/event/access.h"
#include "libop/event/hardware.h"
#include "libop/event/pmu.h"

enum { MANY_FORKS = 8 };

struct sampler {
	struct choice choice;
	struct counters counters;
	struct multiplexing multiplexing;
	struct silence silence;
	struct drain drain;
	struct late_cpus late_cpus;
	struct recorder *recorder;
	order queue;
	struct map chosen; // for each thread, CPU and event, the one id whose samples count
	struct map forks;  // by thread: how many tasks it has started since one first ended
	// By thread: the descriptors of two events that it alone has, each plus 1.
	struct map anchors;
	bool saw_exit;
	bool sampling;
};

static bool has_addresses(const struct event *event)
{
	return event->decoded || event->unit == UNIT_IBS_OP ||
	       (event->encodings.at->attr.sample_type & PERF_SAMPLE_ADDR);
}

struct error *sampler_create(const struct sampling_options *options, string_vec *notes,
			     struct sampler **ret)
{
	struct sampler *sampler = xcalloc(1, sizeof(*sampler));
	machine_init_here(&sampler->choice.machine);
	sampler->choice.notes = notes;
	sampler->silence =
		(struct silence){.counters = &sampler->counters, .events = &sampler->choice.events};
	struct error *error = choose_events(&sampler->choice, options);
	if (error)
		sampler_destroy(sampler);
	else
		*ret = sampler;
	return error;
}

// Takes a value of sampler->anchors.
static void close_anchors(uint64_t held)
{
	for (; held; held >>= 32)
		if ((uint32_t)held)
			close((int)(uint32_t)held - 1);
}

void sampler_destroy(struct sampler *sampler)
{
	if (!sampler)
		return;
	order_free(&sampler->queue);
	drain_stop(&sampler->drain);
	counters_close(&sampler->counters);
	late_cpus_deinit(&sampler->late_cpus);
	map_free(&sampler->chosen);
	for (struct map_slot *slot = NULL; (slot = map_next(&sampler->anchors, slot));)
		close_anchors(slot->value);
	map_free(&sampler->anchors);
	map_free(&sampler->forks);
	events_free(&sampler->choice.events);
	machine_deinit(&sampler->choice.machine);
	free(sampler);
}

const struct choice *sampler_choice(const struct sampler *sampler)
{
	return &sampler->choice;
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

struct error *sampler_open(struct sampler *sampler, struct target target, FILE *log)
{
	access_raise_limits();
	vec_each (event, &sampler->choice.events)
		target.data_mappings |= has_addresses(event);
	late_cpus_init(&sampler->late_cpus, &sampler->choice.machine, &sampler->choice.events,
		       target.kind);
	TRY(counters_open(&sampler->counters, &sampler->choice.machine, &sampler->choice.events,
			  target, sampler->choice.notes));
	if (log)
		log_set_up(&sampler->counters, log);
	return NULL;
}

static void declare_events(struct sampler *sampler)
{
	vec_each (event, &sampler->choice.events) {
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
			recorder_add_fact(sampler->recorder, FACT_MEMORY_SOURCE, "timer");
		if (event->unit != UNIT_PLAIN)
			declaration.cpu = hardware_ibs_cpu(&sampler->choice.machine);
		recorder_add_event(sampler->recorder, &declaration);
	}
}

void sampler_declare(struct sampler *sampler, struct recorder *recorder)
{
	const struct machine *machine = &sampler->choice.machine;
	sampler->recorder = recorder;
	declare_events(sampler);
	recorder_add_machine_facts(recorder, machine);
	autofree char *copy = format_text("%zu", sampler->counters.smallest_copy);
	recorder_add_fact(recorder, FACT_STACK_COPY, copy);
	vec_each (pmu, &machine->core_pmus) {
		autofree char *cpus = pmu_read(machine, *pmu, ".", "cpus");
		autofree char *cores = cpus ? format_text("%s is cpu:%s", *pmu, cpus) : NULL;
		if (cores)
			recorder_add_fact(recorder, FACT_CORES, cores);
	}
}

struct error *sampler_start(struct sampler *sampler)
{
	return drain_start(&sampler->drain, &sampler->counters);
}

int sampler_fd(const struct sampler *sampler)
{
	return sampler->drain.ready;
}

bool sampler_has_backlog(const struct sampler *sampler)
{
	return sampler->drain.backlog;
}

static uint64_t stream_key(uint32_t tid, uint32_t cpu, uint32_t event)
{
	return map_key(tid, cpu * EVENT_LIMIT + event);
}

// Of two events that sample one thread, the first that is heard from counts.
static bool is_repeat(struct sampler *sampler, const struct record *record)
{
	if (record->type == PERF_RECORD_EXIT)
		vec_each (ring, &sampler->counters.rings)
			for (uint32_t event = 0; event < sampler->choice.events.count; event++)
				map_remove(&sampler->chosen,
					   stream_key(record->tid, ring->cpu, event));
	if (record->type != PERF_RECORD_SAMPLE)
		return false;
	uint64_t key = stream_key(record->tid, record->cpu, record->event->index),
		 chosen = map_get(&sampler->chosen, key);
	if (!chosen)
		map_put(&sampler->chosen, key, record->sample.id);
	return chosen && chosen != record->sample.id;
}

// Whether it is a sample that the kernel would have left out if it could.
static bool is_unwanted(const struct sampler *sampler, const struct record *record)
{
	const struct channel *channel = (const struct channel *)record->event;
	if (record->type != PERF_RECORD_SAMPLE || !channel->event || !channel->event->by_ibs)
		return false;
	bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER;
	if (in_kernel ? !channel->event->kernel : !channel->event->user)
		return true;
	// Only the target's own forks and execs are tracked, so any other process is unknown.
	return channel->whole_cpu && sampler->counters.target.kind != TARGET_SYSTEM &&
	       !recorder_knows_process(sampler->recorder, record->pid);
}

/*
 * Returns a value for sampler->anchors. Before Linux 6.2, a task's hardware events are swapped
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
static void keep_periods_with_parents(struct sampler *sampler, const struct record *record)
{
	if (record->type == PERF_RECORD_EXIT) {
		sampler->saw_exit = true;
		close_anchors(map_get(&sampler->anchors, record->tid));
		map_remove(&sampler->anchors, record->tid);
		map_remove(&sampler->forks, record->tid);
	}
	if (record->type != PERF_RECORD_FORK || !sampler->saw_exit)
		return;
	uint32_t parent = record->parent.tid;
	uint64_t forks = map_get(&sampler->forks, parent) + 1;
	map_put(&sampler->forks, parent, forks);
	uint64_t held = forks == MANY_FORKS ? open_anchors(&sampler->counters, (pid_t)parent) : 0;
	if (held)
		map_put(&sampler->anchors, parent, held);
}

static void deliver(void *context, const struct record *record)
{
	struct sampler *sampler = context;
	if (!record)
		return recorder_take(sampler->recorder, NULL);
	if (sampler->counters.target.kind != TARGET_SYSTEM)
		keep_periods_with_parents(sampler, record);
	bool is_kept = !is_unwanted(sampler, record) &&
		       !(sampler->counters.may_repeat && is_repeat(sampler, record));
	silence_take(&sampler->silence, record, is_kept);
	if (is_kept)
		recorder_take(sampler->recorder, record);
}

uint64_t sampler_take_batch(struct sampler *sampler)
{
	struct batch *batch = drain_next(&sampler->drain);
	if (!batch)
		return 0;
	uint64_t complete_ns = batch->complete_ns;
	vec_each (record, &batch->records)
		vec_push(&sampler->queue, *record);
	recorder_lose(sampler->recorder, batch->dropped);
	drain_release(&sampler->drain, batch);
	recorder_begin_batch(sampler->recorder);
	order_release(&sampler->queue, complete_ns, deliver, sampler);
	recorder_end_batch(sampler->recorder, complete_ns);
	return complete_ns;
}

void sampler_catch_up(struct sampler *sampler)
{
	uint64_t now_ns = monotonic_ns();
	drain_now(&sampler->drain);
	for (uint64_t taken_ns; (taken_ns = sampler_take_batch(sampler)) && taken_ns < now_ns;)
		continue;
}

// Call it before each write, when every sample that has been taken in is older than the reading.
static void read_times(struct sampler *sampler)
{
	autovec time_gain_vec gains = {0};
	multiplexing_read(&sampler->multiplexing, &sampler->counters, &gains);
	recorder_take_times(sampler->recorder, &gains, !sampler->sampling);
}

static void explain_silence(struct sampler *sampler, bool is_end)
{
	if (!silence_read(&sampler->silence, is_end))
		return;
	sampler_catch_up(sampler);
	silence_explain(&sampler->silence, is_end, sampler->recorder);
}

static void follow_cpus(struct sampler *sampler)
{
	if (!late_cpus_look(&sampler->late_cpus))
		return;
	sampler_catch_up(sampler);
	late_cpus_open(&sampler->late_cpus, &sampler->drain, sampler->recorder);
	if (!sampler->sampling)
		return;
	counters_enable(&sampler->counters, true);
	sampler_catch_up(sampler);
	late_cpus_make_up(&sampler->late_cpus, sampler->counters.target, sampler->recorder);
}

void sampler_tend(struct sampler *sampler)
{
	follow_cpus(sampler);
	explain_silence(sampler, false);
	if (sampler->sampling)
		read_times(sampler);
}

static void settle(struct sampler *sampler, enum settling settling)
{
	sampler_catch_up(sampler);
	read_times(sampler);
	recorder_settle_losses(sampler->recorder, counters_lost(&sampler->counters));
	recorder_settle_waits(sampler->recorder, settling);
}

void sampler_settle(struct sampler *sampler)
{
	follow_cpus(sampler);
	settle(sampler, SETTLE_ALL);
}

bool sampler_is_enabled(const struct sampler *sampler)
{
	return sampler->sampling;
}

static void read_running_processes(struct sampler *sampler, uint64_t since_ns)
{
	struct target target = sampler->counters.target;
	autostrings string_vec names = {0};
	if (target.kind == TARGET_PROCESS)
		strings_add(&names, "%d", target.pid);
	else
		file_list(&names, "/proc");
	vec_each (name, &names) {
		uint32_t pid = strtoul(*name, NULL, 10);
		if (!pid)
			continue;
		recorder_read_process(sampler->recorder, pid);
		recorder_adopt_process(sampler->recorder, pid, NULL, since_ns);
	}
	if (target.kind == TARGET_SYSTEM)
		recorder_read_cgroups(sampler->recorder);
}

void sampler_enable(struct sampler *sampler, bool is_resuming)
{
	if (sampler->sampling)
		return;
	if (is_resuming)
		follow_cpus(sampler);
	sampler->sampling = true;
	// In this order, no mapping can fall between the two.
	uint64_t since_ns = monotonic_ns();
	counters_enable(&sampler->counters, true);
	if (sampler->counters.target.kind == TARGET_COMMAND)
		return;
	recorder_doubt_mappings(sampler->recorder); // for whatever happened during a pause
	read_running_processes(sampler, since_ns);
}

void sampler_disable(struct sampler *sampler)
{
	if (!sampler->sampling)
		return;
	follow_cpus(sampler); // to count the time of one that has only just come
	sampler->sampling = false;
	counters_enable(&sampler->counters, false);
	settle(sampler, SETTLE_AND_STOP);
}

void sampler_finish(struct sampler *sampler)
{
	sampler_disable(sampler);
	explain_silence(sampler, true);
}
