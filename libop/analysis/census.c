// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/census.h"

struct census {
	struct oplens_stream *stream;
	struct census_totals *totals;
	VEC(uint64_t) runs; // by block
	uint64_t counts[CENSUS_COUNTS];
	VEC(struct stretch) stretches;
	const struct trace_thread *thread; // of the last stretch, unless that has ended
	uint64_t instructions;
};

void census_totals_init(struct census_totals *totals, struct oplens_trace *trace)
{
	static const char *const counts[CENSUS_COUNTS][2] = {
		{"records", "Records that tools see"},
		{"stored-records", "Records in the files"},
		{"threads", "Threads that ran"},
		{"distinct-instructions", "Addresses that were fetched from"},
		{"repeats", "Further rounds of REP instructions"},
		{"prefetches", "Software prefetches"},
		{"flushes", "Flushes of code or data from the caches"},
		{"encodings", "Instructions that came with their encoding"},
		{"system-calls", "System calls"},
		{"blocking-system-calls", "Those that may block"},
		{"schedule-markers", "Markers of the time and the CPU"},
		{"transfer-markers", "Markers of signals and of returns from them"},
		{"idle-markers", "Markers of an idle core"},
		{"other-markers", "All other markers"}};
	*totals = (struct census_totals){.trace = trace};
	for (enum census_count count = 0; count < CENSUS_COUNTS; count++)
		totals->counts[count] = trace_metric(trace, 0, counts[count][0], counts[count][1],
						     METRIC_UNSAMPLED | METRIC_AUXILIARY);
}

void census_totals_deinit(struct census_totals *totals)
{
	map_free(&totals->addresses);
	map_free(&totals->task_numbers);
	vec_free(&totals->tasks);
	vec_free(&totals->stretches);
}

struct census *census_create(struct oplens_stream *stream, struct census_totals *totals)
{
	struct census *census = xmalloc(sizeof(*census));
	*census = (struct census){.stream = stream, .totals = totals};
	return census;
}

static uint32_t task_number(struct census *census)
{
	struct census_totals *totals = census->totals;
	const struct trace_task *task = &census->stream->thread->task;
	TRACE_LOCKED(totals->trace);
	uint64_t key = map_key(task->pid, task->tid);
	if (!map_get(&totals->task_numbers, key)) {
		vec_push(&totals->tasks, *task);
		map_put(&totals->task_numbers, key, totals->tasks.count);
		census->counts[CENSUS_THREADS]++;
	}
	return map_get(&totals->task_numbers, key);
}

// By core, stretches are in order as they are, and an idle one has no task.
static void begin_stretch(struct census *census, bool is_idle)
{
	struct oplens_stream *stream = census->stream;
	if (!is_idle || census->thread)
		vec_push(&census->stretches,
			 {stream_is_by_core(stream) ? 0 : oplens_query(stream, OPLENS_LAST_TIME),
			  is_idle ? 0 : task_number(census), oplens_query(stream, OPLENS_CPU) + 1,
			  0});
	census->thread = is_idle ? NULL : stream->thread;
}

static void take_marker(struct census *census, uint64_t kind)
{
	bool is_stamp = kind == OPLENS_MARK_TIME || kind == OPLENS_MARK_CPU;
	census->counts[is_stamp				 ? CENSUS_SCHEDULE_MARKERS
		       : kind <= OPLENS_MARK_SIGNAL_END	 ? CENSUS_TRANSFER_MARKERS
		       : kind == OPLENS_MARK_SYSTEM_CALL ? CENSUS_SYSTEM_CALLS
		       : kind == OPLENS_MARK_MAY_BLOCK	 ? CENSUS_MAY_BLOCK
		       : kind == OPLENS_MARK_IDLE	 ? CENSUS_IDLE_MARKERS
							 : CENSUS_OTHER_MARKERS]++;
	if (kind == OPLENS_MARK_IDLE)
		begin_stretch(census, true);
	else if (is_stamp && !stream_is_by_core(census->stream))
		census->thread = NULL;
}

void census_take(struct census *census, const struct oplens_step *step)
{
	struct oplens_stream *stream = census->stream;
	if (step->record.type == OPLENS_MARKER)
		take_marker(census, step->record.size);
	if (step->record.type != OPLENS_RUNS)
		return;
	if (census->thread != stream->thread)
		begin_stretch(census, false);
	census->stretches.at[census->stretches.count - 1].instructions +=
		stream->ordinals.instructions - census->instructions;
	census->instructions = stream->ordinals.instructions;
	vec_extend(&census->runs, stream->blocks.all.count);
	for (size_t i = 0; i < step->count; i++)
		census->runs.at[step->runs[i].block->id]++;
}

static void count_blocks(struct census *census)
{
	struct census_totals *totals = census->totals;
	uint64_t *counts = census->counts;
	TRACE_LOCKED(totals->trace);
	vec_each (runs, &census->runs) {
		const struct oplens_block *block =
			&census->stream->blocks.all.at[runs - census->runs.at]->public;
		for (size_t i = 0; *runs && i < block->instruction_count; i++) {
			const struct oplens_instruction *instruction = &block->instructions[i];
			counts[CENSUS_REPEATS] += instruction->type == OPLENS_REPEAT ? *runs : 0;
			counts[CENSUS_DISTINCT] +=
				oplens_is_fetch(instruction->type) &&
				!map_put(&totals->addresses, instruction->address, 1);
		}
		for (size_t i = 0; i < block->access_count; i++) {
			enum oplens_type type = block->accesses[i].type;
			if (type > OPLENS_STORE)
				counts[type == OPLENS_CODE_FLUSH || type == OPLENS_DATA_FLUSH
					       ? CENSUS_FLUSHES
					       : CENSUS_PREFETCHES] += *runs;
		}
	}
	vec_each (stretch, &census->stretches)
		vec_push(&totals->stretches, *stretch);
	totals->by_core |= stream_is_by_core(census->stream);
}

void census_destroy(struct census *census)
{
	if (!census)
		return;
	struct oplens_stream *stream = census->stream;
	count_blocks(census);
	census->counts[CENSUS_RECORDS] = oplens_query(stream, OPLENS_RECORD_ORDINAL);
	census->counts[CENSUS_STORED_RECORDS] = oplens_query(stream, OPLENS_STORED_RECORDS);
	census->counts[CENSUS_ENCODINGS] = oplens_query(stream, OPLENS_ENCODINGS);
	for (enum census_count count = 0; count < CENSUS_COUNTS; count++)
		trace_add_figure(stream->trace, &stream->threads.at[0]->task,
				 (struct figure){.metric = census->totals->counts[count],
						 .amount = census->counts[count]});
	vec_free(&census->runs);
	vec_free(&census->stretches);
	free(census);
}

// By thread, a trace shows no idling; by core, it has no order between cores.
static void declare_schedule(struct census_totals *totals)
{
	static const char *const names[SCHEDULE_COUNTS] = {METRIC_SCHEDULED, METRIC_MIGRATIONS,
							   METRIC_TASK_TO_TASK, METRIC_TASK_TO_IDLE,
							   METRIC_IDLE_TO_TASK};
	oplens_metric any = trace_metric(totals->trace, 0, METRIC_SCHEDULING, "",
					 METRIC_UNSAMPLED | METRIC_HIDDEN);
	for (enum schedule_count count = 0; count < SCHEDULE_COUNTS; count++) {
		bool lacking =
			totals->by_core ? count == SCHEDULE_MIGRATIONS : count > SCHEDULE_TO_TASK;
		if (!lacking)
			totals->schedule[count] = trace_metric(totals->trace, any, names[count],
							       "As the trace recorded it",
							       METRIC_UNSAMPLED | METRIC_AUXILIARY);
	}
}

struct schedule_row {
	uint32_t task, cpu;
	uint64_t counts[SCHEDULE_COUNTS];
};

static uint64_t *counts_of(struct intern *rows, uint32_t task, uint32_t cpu)
{
	return ((struct schedule_row *)intern_row(rows, intern_add(rows, (uint32_t[]){task, cpu})))
		->counts;
}

// Equal times go by thread, so that the result does not depend on which file was read first.
static int earlier_first(const void *left, const void *right, void *context)
{
	const struct stretch *a = left, *b = right;
	const struct trace_task *tasks = ((const struct census_totals *)context)->tasks.at;
	if (a->time != b->time || !a->task || !b->task)
		return compare_u64(a->time, b->time);
	return compare_u64(tasks[a->task - 1].tid, tasks[b->task - 1].tid);
}

void census_totals_write(struct census_totals *totals)
{
	cleanup(map_free) struct map on_cpu = {0}, cpu_of = {0}; // the first has tasks plus 1
	cleanup(intern_deinit) struct intern rows;
	intern_init(&rows, sizeof(struct schedule_row), offsetof(struct schedule_row, counts));
	declare_schedule(totals);
	if (!totals->by_core)
		vec_sort(&totals->stretches, earlier_first, totals);
	vec_each (stretch, &totals->stretches) {
		uint32_t task = stretch->task, cpu = stretch->cpu;
		uint64_t before = cpu ? map_put(&on_cpu, cpu, task + UINT64_C(1)) : 0,
			 was_on = cpu && task ? map_put(&cpu_of, task, cpu) : 0;
		if (before > 1 && before != task + UINT64_C(1))
			counts_of(&rows, before - 1,
				  cpu)[task ? SCHEDULE_TO_TASK : SCHEDULE_TO_IDLE]++;
		if (!task)
			continue;
		uint64_t *counts = counts_of(&rows, task, cpu);
		counts[SCHEDULE_INSTRUCTIONS] += stretch->instructions;
		counts[SCHEDULE_MIGRATIONS] += was_on && was_on != cpu;
		counts[SCHEDULE_FROM_IDLE] += before == 1;
	}
	for (uint32_t id = 1; id < rows.count; id++) {
		const struct schedule_row *row = intern_row(&rows, id);
		for (enum schedule_count count = 0; count < SCHEDULE_COUNTS; count++)
			if (totals->schedule[count])
				trace_add_figure(totals->trace, &totals->tasks.at[row->task - 1],
						 (struct figure){totals->schedule[count], row->cpu,
								 0, row->counts[count]});
	}
}
