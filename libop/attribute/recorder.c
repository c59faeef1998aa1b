// SPDX-License-Identifier: GPL-2.0-or-later
/* Records to entries, and entries to the session. */
#include "libop/attribute/recorder_state.h"
#include "libop/attribute/timer_access.h"
#include "libop/base/clock.h"
#include "libop/stream/data_source.h"

_Static_assert((int)IBS_MISS_CYCLES == (int)LATENCY_SLOT &&
		       (int)IBS_DTLB_CYCLES == (int)ENTRY_VALUES,
	       "an entry's values are an IBS sample's cycles");

enum { EXEC_US = 100000 }; // the longest that exec is expected to take

static const char *const counter_names[COUNTERS] = {
	[COUNT_SAMPLES] = COUNTER_SAMPLES,     [COUNT_LOST] = COUNTER_LOST,
	[COUNT_THROTTLED] = COUNTER_THROTTLED, [COUNT_MALFORMED] = COUNTER_MALFORMED,
	[COUNT_GUESSED] = COUNTER_GUESSED,     [COUNT_SKIDDED] = COUNTER_SKIDDED,
	[COUNT_INVALID] = COUNTER_INVALID,     [COUNT_PAUSED_MS] = COUNTER_PAUSED,
	[COUNT_UNSTORED] = COUNTER_UNSTORED,   [COUNT_LATE_CPU_MS] = COUNTER_LATE_CPU,
};

static void set_clock(struct recorder *recorder)
{
	if (recorder->tasks.modules.live)
		recorder->tasks.realtime_offset_ns = clock_ns(CLOCK_REALTIME) - monotonic_ns();
}

struct error *recorder_create(struct session *session, const struct recorder_options *options,
			      struct recorder **ret)
{
	struct recorder *recorder = xcalloc(1, sizeof(*recorder));
	recorder->tasks.modules = (struct modules){.search = options->search,
						   .paths = options->paths,
						   .live = options->live,
						   .recorded_ns = options->recorded_ns};
	strings_split(&recorder->only_images, options->only_images ?: "", ",");
	recorder->contexts = (struct context_builder){.sink = &recorder->sink,
						      .kernel = &recorder->tasks.kernel};
	recorder->contexts.kallsyms = kallsyms_create("/proc");
	recorder->time_ns = options->live ? monotonic_ns() : 0;
	set_clock(recorder);
	struct error *error = sink_init(&recorder->sink, session, options->search, "/proc");
	// A recording comes as fast as it is taken, so another thread had better compress it.
	if (!error && !options->live)
		error = scribe_create(&recorder->sink.scribe);
	if (error) {
		recorder_destroy(recorder);
		return error;
	}
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		uint32_t metric = sink_metric(&recorder->sink, counter_names[counter], NULL,
					      (struct metric){.flags = METRIC_COUNTER});
		recorder->counter_shapes[counter] = sink_shape(&recorder->sink, 0, metric, 0);
	}
	*ret = recorder;
	return NULL;
}

void recorder_destroy(struct recorder *recorder)
{
	if (!recorder)
		return;
	sink_deinit(&recorder->sink);
	schedule_destroy(recorder->schedule);
	watches_deinit(&recorder->watches);
	objects_destroy(recorder->objects);
	strings_free(&recorder->only_images);
	context_builder_deinit(&recorder->contexts);
	tasks_deinit(&recorder->tasks);
	vec_each (event, &recorder->events)
		ibs_unit_destroy(event->ibs);
	vec_free(&recorder->events);
	ibs_logs_close(&recorder->logs);
	scaling_deinit(&recorder->scaling);
	map_free(&recorder->access_shapes);
	vec_free(&recorder->nameless);
	free(recorder);
}

void recorder_add_event(struct recorder *recorder, const struct event_declaration *declared)
{
	struct sink *sink = &recorder->sink;
	struct recorded_event event = {.shown = !declared->shown_if_sampled,
				       .decoded = declared->decoded};
	if (declared->has_addresses && !recorder->objects)
		recorder->objects = objects_create(&recorder->tasks, &recorder->contexts);
	struct metric metric = declared->metric;
	metric.flags |= event.shown && !declared->secondary ? METRIC_PRIMARY : 0;
	if (declared->unit != UNIT_PLAIN) {
		event.ibs = ibs_unit_create(sink, declared->unit == UNIT_IBS_FETCH, declared->cpu,
					    declared->asked, metric);
	} else {
		event.metric = sink_metric(sink, declared->name, declared->description, metric);
		event.shape = sink_shape(sink, 0, event.metric, 0);
	}
	vec_push(&recorder->events, event);
	const char *derived =
		ibs_events[declared->unit == UNIT_IBS_OP ? IBS_OP_ALL : IBS_FETCH_ALL].name;
	scaling_add_event(&recorder->scaling,
			  event.ibs ? event_times_name(derived) : declared->name, &metric);
}

// Reports take a metric as asked for if any row of its name says so.
static void show_event(struct sink *sink, struct recorded_event *event)
{
	struct metric metric = *profile_metric(&sink->profile, event->metric);
	metric.flags |= METRIC_PRIMARY;
	profile_add(&sink->profile, TABLE_METRIC, &metric);
	event->shown = true;
}

static void add_access(struct recorder *recorder, struct entry *entry,
		       const struct memory_access *access, bool decoded)
{
	struct sink *sink = &recorder->sink;
	uint32_t shape = map_get(&recorder->access_shapes, entry->shape);
	if (!shape) {
		struct metric metric = {.flags = METRIC_AUXILIARY |
						 (decoded ? METRIC_NANOSECONDS : 0)};
		shape = sink_shape(sink, entry->shape,
				   sink_metric(sink, METRIC_ACCESSES,
					       decoded ? "Time at loads and stores"
						       : "Sampled loads and stores",
					       metric),
				   0);
		if (!decoded)
			shape = sink_shape(sink, shape,
					   sink_metric(sink, METRIC_LATENCY,
						       "Cycles that they waited", metric),
					   LATENCY_SLOT);
		map_put(&recorder->access_shapes, entry->shape, shape);
	}
	entry->shape = shape;
	entry->access = access->traits;
	entry->address = access->address;
	entry->values[LATENCY_SLOT - 1] = access->latency;
}

static uint64_t entry_time_us(const struct recorder *recorder)
{
	return tasks_time_us(&recorder->tasks, recorder->time_ns);
}

// Samples within exec come before the record that says which program it is.
static void name_application(struct recorder *recorder, uint32_t pid)
{
	struct process *process = map_get_pointer(&recorder->tasks.processes, pid);
	struct sink *sink = &recorder->sink;
	if (!process || !process->application)
		return;
	size_t kept = 0;
	vec_each (index, &recorder->nameless) {
		struct entry *entry = &sink->entries.at[*index];
		struct task task = *profile_task(&sink->profile, entry->task);
		if (task.pid == pid) {
			task.application = sink_image(sink, process->application);
			entry->task = profile_add(&sink->profile, TABLE_TASK, &task);
		} else if (entry->time_us + EXEC_US > entry_time_us(recorder)) {
			recorder->nameless.at[kept++] = *index;
		}
	}
	recorder->nameless.count = kept;
}

static bool is_in_agent(struct recorder *recorder, const struct record *record)
{
	const struct process *process = tasks_thread_of(&recorder->tasks, record)->process;
	const struct mapping *mapping = space_find(&process->space, record->sample.ip);
	return mapping && mapping->module->is_agent;
}

// Fills in what the sample counts in. False if it counts in nothing.
static bool measure_sample(struct recorder *recorder, const struct record *record,
			   struct entry *entry, struct ibs_sample *measured)
{
	struct recorded_event *event = &recorder->events.at[record->event->index];
	if (event->ibs) {
		enum ibs_outcome outcome =
			ibs_unit_translate(event->ibs, record, measured, &entry->shape);
		if (outcome != IBS_TAKEN) {
			recorder->counts[outcome == IBS_DROPPED ? COUNT_INVALID
								: COUNT_MALFORMED]++;
			return false;
		}
		memcpy(entry->values, measured->cycles, sizeof(entry->values));
	} else {
		if (!event->shown)
			show_event(&recorder->sink, event);
		entry->shape = event->shape;
		*measured = (struct ibs_sample){.access = data_source_access(record)};
	}
	if (measured->access.traits.bits && !is_in_agent(recorder, record))
		add_access(recorder, entry, &measured->access, false);
	else if (record->event->attr.type == PERF_TYPE_SOFTWARE)
		entry->address = record->sample.address; // of a page fault
	return true;
}

static bool is_filtered_out(struct recorder *recorder, const struct record *record)
{
	const struct process *process = tasks_thread_of(&recorder->tasks, record)->process;
	const address_space *space = arch_is_kernel_address(record->sample.ip)
					     ? &recorder->tasks.kernel
					     : &process->space;
	const struct module *modules[] = {process->application,
					  walk_frame_at(space, record->sample.ip).module};
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
		if (modules[i] && strings_contain(&recorder->only_images, modules[i]->label))
			return false;
	return true;
}

static void take_sample(struct recorder *recorder, const struct record *record)
{
	if (recorder->only_images.count && is_filtered_out(recorder, record))
		return;
	struct entry entry = {.time_us = entry_time_us(recorder),
			      .count = 1,
			      .weight = record->sample.period,
			      .cpu = record->cpu + 1};
	struct ibs_sample measured;
	recorder->counts[COUNT_SAMPLES]++;
	if (record->event->at_switch)
		return schedule_take_stack(recorder->schedule, record);
	if (record->event->silent || !measure_sample(recorder, record, &entry, &measured))
		return;
	struct thread *thread = tasks_thread_of(&recorder->tasks, record);
	struct timer_access waited = {.ip = record->sample.ip, .evidence = entry.address};
	if (recorder->events.at[record->event->index].decoded &&
	    timer_access_of(&thread->process->space, record, &waited))
		add_access(recorder, &entry, &waited.access, true);
	struct context context =
		context_of_sample(&recorder->contexts, &thread->process->space, record, waited.ip);
	if (recorder->objects)
		entry.object = objects_find(recorder->objects, thread, &recorder->contexts.walk,
					    waited.evidence);
	recorder->counts[COUNT_GUESSED] += context.guessed;
	recorder->counts[COUNT_SKIDDED] += context.skidded;
	entry.node = context.node;
	entry.task = tasks_row(&recorder->tasks, &recorder->sink, thread);
	if (!thread->process->application)
		vec_push(&recorder->nameless, recorder->sink.entries.count);
	if (record->event->attr.type != PERF_TYPE_SOFTWARE)
		scaling_add_sample(&recorder->scaling, record, recorder->sink.entries.count);
	vec_push(&recorder->sink.entries, entry);
	if (recorder->events.at[record->event->index].ibs)
		ibs_logs_add(&recorder->logs, &recorder->sink.profile, &entry, &measured);
}

void recorder_lose(struct recorder *recorder, uint64_t records)
{
	recorder->counts[COUNT_LOST] += records;
	recorder->tasks.losses += records > 0;
}

void recorder_settle_losses(struct recorder *recorder, uint64_t lost_in_rings)
{
	if (lost_in_rings > recorder->lost_in_rings)
		recorder_lose(recorder, lost_in_rings - recorder->lost_in_rings);
	recorder->lost_in_rings = MAX(recorder->lost_in_rings, lost_in_rings);
}

void recorder_take_times(struct recorder *recorder, const time_gain_vec *gains, bool is_last)
{
	if (!recorder->paused_ns)
		scaling_take_reading(&recorder->scaling, gains, monotonic_ns(), is_last);
}

static void take_perf_record(struct recorder *recorder, const struct record *record)
{
	if (recorder->heap_source.advance)
		recorder->heap_source.advance(recorder->heap_source.context, record->time_ns);
	if (record->time_ns)
		recorder->time_ns = record->time_ns;
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		if (recorder->paused_ns)
			recorder->counts[COUNT_UNSTORED]++;
		else
			take_sample(recorder, record);
		break;
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		if (recorder->objects)
			objects_take(recorder->objects, record);
		tasks_apply(&recorder->tasks, record);
		name_application(recorder, record->pid);
		break;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		if (recorder->objects)
			objects_take(recorder->objects, record);
		tasks_apply(&recorder->tasks, record);
		__attribute__((fallthrough));
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		if (recorder->schedule && !recorder->paused_ns)
			schedule_take(recorder->schedule, record);
		break;
	case PERF_RECORD_CGROUP:
		tasks_apply(&recorder->tasks, record);
		break;
	case PERF_RECORD_LOST:
		recorder->lost_by_records += record->lost;
		recorder_settle_losses(recorder, recorder->lost_by_records);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		recorder->counts[COUNT_LOST] += record->lost;
		break;
	case PERF_RECORD_THROTTLE:
		recorder->counts[COUNT_THROTTLED]++;
		__attribute__((fallthrough));
	case PERF_RECORD_UNTHROTTLE:
		scaling_take_throttle(&recorder->scaling, record);
		break;
	default:
		break;
	}
}

void recorder_take(void *context, const struct record *record)
{
	struct recorder *recorder = context;
	if (!record)
		recorder->counts[COUNT_MALFORMED]++;
	else if (record->type < RECORD_HEAP_CHANGES)
		take_perf_record(recorder, record);
	else if (record->type == RECORD_HEAP_CHANGES)
		objects_change_heap(recorder->objects, record->heap_changes.at,
				    record->heap_changes.count);
	else
		watches_take(&recorder->watches, recorder->objects, record);
}

void recorder_begin_batch(struct recorder *recorder)
{
	if (recorder->heap_source.refresh)
		recorder->heap_source.refresh(recorder->heap_source.context);
}

void recorder_end_batch(struct recorder *recorder, uint64_t complete_ns)
{
	if (recorder->heap_source.advance)
		recorder->heap_source.advance(recorder->heap_source.context, complete_ns);
	recorder->time_ns = complete_ns;
}

static bool is_waste(const struct profile *profile, uint32_t shape)
{
	uint32_t name = strtab_find(&profile->strings, METRIC_WASTE);
	for (; name && shape; shape = profile_shape(profile, shape)->rest)
		if (profile_metric(profile, profile_shape(profile, shape)->metric)->name == name)
			return true;
	return false;
}

// Waste that is sampled during a pause would be out of proportion to the program's time.
static void count_pause(struct recorder *recorder)
{
	if (!recorder->paused_ns)
		return;
	uint64_t passed_ms = (monotonic_ns() - recorder->paused_ns) / NS_PER_MS;
	recorder->counts[COUNT_PAUSED_MS] += passed_ms;
	recorder->paused_ns += passed_ms * NS_PER_MS;
	entry_vec *entries = &recorder->sink.entries;
	size_t kept = 0;
	vec_each (entry, entries)
		if (!is_waste(&recorder->sink.profile, entry->shape))
			entries->at[kept++] = *entry;
	entries->count = kept;
}

static void prepare_to_write(struct recorder *recorder, bool last)
{
	scaling_write(&recorder->scaling, &recorder->sink, recorder->time_ns,
		      entry_time_us(recorder));
	count_pause(recorder);
	recorder_settle_waits(recorder, SETTLE_SOME);
	if (recorder->objects)
		objects_write(recorder->objects, recorder->time_ns, last);
	vec_each (event, &recorder->events)
		if (event->ibs)
			ibs_unit_settle(event->ibs, last);
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		uint64_t count = recorder->counts[counter] - recorder->counts_written[counter];
		if (count)
			vec_push(&recorder->sink.entries,
				 {.time_us = entry_time_us(recorder),
				  .count = count,
				  .weight = count,
				  .shape = recorder->counter_shapes[counter]});
		recorder->counts_written[counter] += count;
	}
	recorder->nameless.count = 0;
}

static struct error *flush_logs(struct recorder *recorder)
{
	const struct session *session = recorder->sink.session;
	if (session->disturbed_ns)
		return NULL;
	struct error *error = ibs_logs_flush(&recorder->logs, session);
	if (session->is_repeatable)
		return error;
	error_free(error); // the lines are held, and recorder_reserve says so
	return NULL;
}

struct error *recorder_flush(struct recorder *recorder)
{
	// During a pause, the counters alone would use up the reserved room.
	if (recorder->paused_ns)
		count_pause(recorder);
	else
		prepare_to_write(recorder, false);
	set_clock(recorder);
	tasks_sweep(&recorder->tasks, recorder->time_ns);
	TRY(sink_flush(&recorder->sink));
	return flush_logs(recorder);
}

struct error *recorder_flush_now(struct recorder *recorder)
{
	prepare_to_write(recorder, false);
	TRY(sink_flush_now(&recorder->sink));
	return flush_logs(recorder);
}

struct error *recorder_end_part(struct recorder *recorder)
{
	TRY(recorder_flush_now(recorder));
	return recorder->sink.part ? sink_end_part(&recorder->sink) : NULL;
}

struct error *recorder_reserve(struct recorder *recorder)
{
	TRY(sink_reserve(&recorder->sink));
	return ibs_logs_reserve(&recorder->logs, recorder->sink.session);
}

struct error *recorder_set_paused(struct recorder *recorder, bool paused)
{
	if (paused == (recorder->paused_ns != 0))
		return NULL;
	if (!paused) {
		count_pause(recorder);
		recorder->paused_ns = 0;
		return NULL;
	}
	recorder_settle_waits(recorder, SETTLE_AND_STOP);
	recorder->counts[COUNT_PAUSED_MS]++; // so that reports know of it from the start
	TRY(recorder_flush_now(recorder));
	recorder->paused_ns = monotonic_ns();
	return NULL;
}

struct error *recorder_finish(struct recorder *recorder)
{
	prepare_to_write(recorder, true);
	TRY(sink_end_part(&recorder->sink));
	TRY(sink_finish(&recorder->sink));
	return ibs_logs_flush(&recorder->logs, recorder->sink.session);
}

struct error *recorder_finish_session(struct recorder *recorder)
{
	return sink_finish(&recorder->sink);
}
