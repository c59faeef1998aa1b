// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/schedule.h"

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/proc_stat.h"

// Most threads of a machine sleep for ever; each costs an entry this often.
#define LONG_WAIT_NS (10 * NS_PER_S)

struct tally_row {
	uint32_t task, cpu;
	uint64_t counts[TALLIES];
};

struct schedule *schedule_create(struct tasks *tasks, struct context_builder *contexts,
				 bool whole_cpus)
{
	static const char *const tallies[TALLIES][2] = {
		[TALLY_RUN] = {METRIC_RUN_TIME, "Time on a CPU"},
		[TALLY_SLEEPS] = {METRIC_SLEEPS, "Switches away from a thread that blocked"},
		[TALLY_PREEMPTIONS] = {METRIC_PREEMPTIONS,
				       "Switches away from a thread that could have gone on"},
		[TALLY_MIGRATIONS] = {METRIC_MIGRATIONS, "Arrivals of a thread from another CPU"},
		[TALLY_TO_TASK] = {METRIC_TASK_TO_TASK, "Switches from one task to another"},
		[TALLY_TO_IDLE] = {METRIC_TASK_TO_IDLE, "Switches from a task to idling"},
		[TALLY_FROM_IDLE] = {METRIC_IDLE_TO_TASK, "Switches from idling to a task"},
	};
	struct schedule *schedule = xmalloc(sizeof(*schedule));
	*schedule = (struct schedule){.tasks = tasks, .contexts = contexts};
	intern_init(&schedule->tallies, sizeof(struct tally_row),
		    offsetof(struct tally_row, counts));

	struct sink *sink = contexts->sink;
	struct metric time = {.flags = METRIC_UNSAMPLED | METRIC_NANOSECONDS | METRIC_PRIMARY};
	uint32_t off_cpu =
		sink_metric(sink, METRIC_OFF_CPU, "Time spent waiting, in nanoseconds", time);
	uint32_t any =
		sink_shape(sink, 0,
			   sink_metric(sink, METRIC_SCHEDULING, "",
				       (struct metric){.flags = METRIC_UNSAMPLED | METRIC_HIDDEN}),
			   0);
	uint32_t waiting = sink_shape(sink, any, off_cpu, 0);
	time.flags ^= METRIC_PRIMARY | METRIC_AUXILIARY;
	schedule->wait_shapes[0] = sink_shape(
		sink, waiting,
		sink_metric(sink, METRIC_ASLEEP, "Time blocked, and then waiting for a CPU", time),
		0);
	schedule->wait_shapes[1] =
		sink_shape(sink, waiting,
			   sink_metric(sink, METRIC_PREEMPTED,
				       "Time waiting for a CPU without having blocked", time),
			   0);
	for (enum tally tally = 0; tally < TALLIES; tally++) {
		struct metric metric = {.flags = METRIC_UNSAMPLED | METRIC_AUXILIARY};
		metric.flags |= (tally == TALLY_RUN ? METRIC_NANOSECONDS : 0) |
				(tally >= TALLY_TO_TASK && !whole_cpus ? METRIC_UNAVAILABLE : 0);
		schedule->tally_shapes[tally] = sink_shape(
			sink, any, sink_metric(sink, tallies[tally][0], tallies[tally][1], metric),
			0);
	}
	return schedule;
}

void schedule_destroy(struct schedule *schedule)
{
	if (schedule)
		intern_deinit(&schedule->tallies);
	free(schedule);
}

static void timeline_destroy(struct timeline *timeline)
{
	held_context_release(&timeline->stack);
	vec_free(&timeline->stack.frames);
	free(timeline);
}

static struct timeline *timeline_of(struct thread *thread)
{
	if (!thread->timeline) {
		thread->timeline = xcalloc(1, sizeof(*thread->timeline));
		thread->timeline->cpu = CPU_UNKNOWN;
		thread->timeline_destroy = timeline_destroy;
	}
	return thread->timeline;
}

static void tally(struct schedule *schedule, struct thread *thread, uint32_t cpu, enum tally what,
		  uint64_t amount)
{
	uint32_t key[] = {tasks_row(schedule->tasks, schedule->contexts->sink, thread), cpu + 1};
	struct tally_row *row = intern_row(&schedule->tallies, intern_add(&schedule->tallies, key));
	row->counts[what] += amount;
}

static uint32_t waiting_context(struct schedule *schedule, struct thread *thread)
{
	struct sink *sink = schedule->contexts->sink;
	if (thread->timeline->has_stack)
		return held_context_node(schedule->contexts, &thread->timeline->stack);
	autofree char *label = format_text("[thread %u %s]", thread->tid, thread->name);
	return sink_marker(
		sink, sink_marker(sink, 0, IMAGE_CUT, "no stack was taken when the wait began"),
		IMAGE_MARKER, label);
}

static void account(struct schedule *schedule, struct thread *thread, uint64_t now_ns)
{
	struct timeline *timeline = thread->timeline;
	struct sink *sink = schedule->contexts->sink;
	if (timeline->state == STATE_UNTRACKED || now_ns <= timeline->since_ns)
		return;
	uint64_t elapsed_ns = now_ns - timeline->since_ns;
	timeline->since_ns = now_ns;
	if (timeline->state <= STATE_RUNNING)
		return tally(schedule, thread, timeline->cpu, TALLY_RUN, elapsed_ns);
	vec_push(&sink->entries,
		 {
			 .time_us = tasks_time_us(schedule->tasks, now_ns),
			 .count = !timeline->counted,
			 .weight = elapsed_ns,
			 .node = waiting_context(schedule, thread),
			 .task = tasks_row(schedule->tasks, sink, thread),
			 .shape = schedule->wait_shapes[timeline->state == STATE_PREEMPTED],
			 .cpu = timeline->cpu + 1,
		 });
	timeline->counted = true;
}

static void enter(struct timeline *timeline, enum run_state state, uint64_t now_ns)
{
	timeline->state = state;
	timeline->since_ns = now_ns;
	timeline->counted = false;
	if (state != STATE_ASLEEP && state != STATE_PREEMPTED) {
		timeline->has_stack = false;
		held_context_release(&timeline->stack);
	}
}

static void switch_in(struct schedule *schedule, struct thread *thread, const struct record *record)
{
	struct timeline *timeline = timeline_of(thread);
	if (timeline->state == STATE_RUNNABLE)
		timeline->state = STATE_PREEMPTED;
	// If it was running already, a record was lost, and with it the meaning of the time
	// between.
	if (timeline->state != STATE_RUNNING)
		account(schedule, thread, record->time_ns);
	if (timeline->cpu != CPU_UNKNOWN && timeline->cpu != record->cpu)
		tally(schedule, thread, record->cpu, TALLY_MIGRATIONS, 1);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE && !record->other_tid)
		tally(schedule, thread, record->cpu, TALLY_FROM_IDLE, 1);
	timeline->cpu = record->cpu;
	enter(timeline, STATE_RUNNING, record->time_ns);
}

static void switch_out(struct schedule *schedule, struct thread *thread,
		       const struct record *record)
{
	struct timeline *timeline = timeline_of(thread);
	bool preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	timeline->cpu = record->cpu;
	if (timeline->state <= STATE_RUNNING)
		account(schedule, thread, record->time_ns);
	tally(schedule, thread, record->cpu, preempted ? TALLY_PREEMPTIONS : TALLY_SLEEPS, 1);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE)
		tally(schedule, thread, record->cpu,
		      record->other_tid ? TALLY_TO_TASK : TALLY_TO_IDLE, 1);
	bool ended = thread->exited_ns || thread->tid == UINT32_MAX;
	enter(timeline,
	      ended	  ? STATE_UNTRACKED
	      : preempted ? STATE_PREEMPTED
			  : STATE_ASLEEP,
	      record->time_ns);
}

void schedule_take(struct schedule *schedule, const struct record *record)
{
	bool is_exec =
		record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);
	if (!record->tid || (record->type == PERF_RECORD_COMM && !is_exec))
		return;
	struct thread *thread = tasks_thread_of(schedule->tasks, record);
	struct timeline *timeline = timeline_of(thread);
	if (record->type == PERF_RECORD_FORK) {
		enter(timeline, STATE_PREEMPTED, record->time_ns);
		timeline->counted = true;
	} else if (record->type == PERF_RECORD_EXIT || is_exec) {
		timeline->cpu = record->cpu;
		if (timeline->state <= STATE_RUNNING)
			account(schedule, thread, record->time_ns);
		enter(timeline, is_exec ? STATE_RUNNING : STATE_UNTRACKED, record->time_ns);
	} else if (record->misc & PERF_RECORD_MISC_SWITCH_OUT) {
		switch_out(schedule, thread, record);
	} else {
		switch_in(schedule, thread, record);
	}
}

void schedule_take_stack(struct schedule *schedule, const struct record *sample)
{
	if (!sample->tid)
		return;
	struct thread *thread = tasks_thread_of(schedule->tasks, sample);
	struct timeline *timeline = timeline_of(thread);
	context_hold(schedule->contexts, &thread->process->space, sample, &timeline->stack);
	timeline->has_stack = true;
}

void schedule_adopt(struct schedule *schedule, uint32_t pid, const id_vec *cpus, uint64_t now_ns)
{
	autostrings string_vec names = {0};
	file_list(&names, "/proc/%u/task", pid);
	vec_each (name, &names) {
		uint32_t tid = strtoul(*name, NULL, 10);
		struct proc_stat stat;
		if (!proc_stat_read(pid, tid, &stat) || stat.state == 'Z')
			continue;
		if (cpus && !ids_contain(cpus, stat.cpu))
			continue;
		struct thread *thread = tasks_thread(schedule->tasks, pid, tid);
		struct timeline *timeline = timeline_of(thread);
		bool runs = stat.state == 'R';
		if (cpus && !runs && timeline->state == STATE_ASLEEP)
			continue; // as we thought, and it keeps the stack of its wait
		timeline->cpu = cpus ? stat.cpu : timeline->cpu;
		enter(timeline, runs ? STATE_RUNNABLE : STATE_ASLEEP, now_ns);
	}
}

static void write_tallies(struct schedule *schedule, uint64_t now_ns)
{
	struct sink *sink = schedule->contexts->sink;
	for (uint32_t id = 1; id < schedule->tallies.count; id++) {
		const struct tally_row *row = intern_row(&schedule->tallies, id);
		struct entry entry = {.time_us = tasks_time_us(schedule->tasks, now_ns),
				      .task = row->task,
				      .cpu = row->cpu};
		entry.node = sink_marker(sink, 0, IMAGE_MARKER, "[scheduler]");
		for (enum tally what = 0; what < TALLIES; what++) {
			entry.shape = schedule->tally_shapes[what];
			entry.weight = row->counts[what];
			entry.count = what == TALLY_RUN ? 0 : entry.weight;
			if (entry.weight)
				vec_push(&sink->entries, entry);
		}
	}
	intern_deinit(&schedule->tallies);
	intern_init(&schedule->tallies, sizeof(struct tally_row),
		    offsetof(struct tally_row, counts));
}

void schedule_settle(struct schedule *schedule, uint64_t now_ns, enum settling settling)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&schedule->tasks->threads, slot));) {
		struct thread *thread = slot->pointer;
		struct timeline *timeline = thread->timeline;
		if (!timeline || thread->exited_ns)
			continue;
		if (settling != SETTLE_SOME || timeline->state == STATE_RUNNING ||
		    timeline->since_ns + LONG_WAIT_NS < now_ns)
			account(schedule, thread, now_ns);
		if (settling == SETTLE_AND_STOP)
			enter(timeline, STATE_UNTRACKED, now_ns);
	}
	write_tallies(schedule, now_ns);
}
