// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/recorder.h"

#include "libop/base/clock.h"

enum { EXEC_US = 100000 }; // the longest that exec is expected to take

static const char *const counter_names[COUNTERS] = {
	[COUNT_SAMPLES] = COUNTER_SAMPLES,     [COUNT_LOST] = COUNTER_LOST,
	[COUNT_THROTTLED] = COUNTER_THROTTLED, [COUNT_MALFORMED] = COUNTER_MALFORMED,
	[COUNT_GUESSED] = COUNTER_GUESSED,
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
	recorder->tasks.modules = (struct modules){
		.search = options->search, .paths = options->paths, .live = options->live};
	recorder->contexts = (struct context_builder){.sink = &recorder->sink,
						      .kernel = &recorder->tasks.kernel};
	recorder->time_ns = options->live ? monotonic_ns() : 0;
	set_clock(recorder);
	struct error *error = sink_init(&recorder->sink, session, options->search,
					options->live ? "/proc" : NULL);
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
	context_builder_deinit(&recorder->contexts);
	tasks_deinit(&recorder->tasks);
	vec_free(&recorder->event_shapes);
	vec_free(&recorder->nameless);
	free(recorder);
}

void recorder_add_event(struct recorder *recorder, const char *name, const char *description,
			struct metric metric)
{
	struct sink *sink = &recorder->sink;
	vec_push(&recorder->event_shapes,
		 sink_shape(sink, 0, sink_metric(sink, name, description, metric), 0));
}

static uint32_t thread_task(struct recorder *recorder, struct thread *thread)
{
	struct sink *sink = &recorder->sink;
	struct process *process = thread->process;
	if (thread->task_epoch == sink->epoch && thread->task_version == process->version)
		return thread->task;
	struct task task = {.pid = process->pid, .tid = thread->tid};
	task.process_name = strtab_add(&sink->profile.strings, process->name);
	task.thread_name = strtab_add(&sink->profile.strings, thread->name);
	task.application = process->application ? sink_image(sink, process->application) : 0;
	thread->task_epoch = sink->epoch;
	thread->task_version = process->version;
	return thread->task = profile_add(&sink->profile, TABLE_TASK, &task);
}

static uint64_t entry_time_us(const struct recorder *recorder)
{
	return (recorder->time_ns + recorder->tasks.realtime_offset_ns) / NS_PER_US;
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

static void take_sample(struct recorder *recorder, const struct record *record)
{
	struct thread *thread = tasks_thread(&recorder->tasks, record);
	struct context context =
		context_of_sample(&recorder->contexts, &thread->process->space, record);
	recorder->counts[COUNT_SAMPLES]++;
	recorder->counts[COUNT_GUESSED] += context.guessed;
	if (!thread->process->application)
		vec_push(&recorder->nameless, recorder->sink.entries.count);
	vec_push(&recorder->sink.entries,
		 {
			 .time_us = entry_time_us(recorder),
			 .count = 1,
			 .weight = record->sample.period,
			 .node = context.node,
			 .task = thread_task(recorder, thread),
			 .shape = recorder->event_shapes.at[record->event->index],
			 .cpu = record->cpu + 1,
		 });
}

void recorder_lose(struct recorder *recorder, uint64_t records)
{
	recorder->counts[COUNT_LOST] += records;
	recorder->tasks.losses += records > 0;
}

void recorder_take(void *context, const struct record *record)
{
	struct recorder *recorder = context;
	if (!record) {
		recorder->counts[COUNT_MALFORMED]++;
		return;
	}
	if (record->time_ns)
		recorder->time_ns = record->time_ns;
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		if (!record->event->silent)
			take_sample(recorder, record);
		break;
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		tasks_apply(&recorder->tasks, record);
		name_application(recorder, record->pid);
		break;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		tasks_apply(&recorder->tasks, record);
		break;
	case PERF_RECORD_LOST:
		recorder_lose(recorder, record->lost);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		recorder->counts[COUNT_LOST] += record->lost;
		break;
	case PERF_RECORD_THROTTLE:
		recorder->counts[COUNT_THROTTLED]++;
		break;
	default:
		break;
	}
}

static void prepare_to_write(struct recorder *recorder)
{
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

struct error *recorder_flush(struct recorder *recorder)
{
	prepare_to_write(recorder);
	set_clock(recorder);
	tasks_sweep(&recorder->tasks, recorder->time_ns);
	return sink_flush(&recorder->sink);
}

struct error *recorder_finish(struct recorder *recorder)
{
	prepare_to_write(recorder);
	TRY(sink_end_part(&recorder->sink));
	return namer_wait(recorder->sink.namer, 0);
}
