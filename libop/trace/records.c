// SPDX-License-Identifier: GPL-2.0-or-later
/* A stream record by record, and the queries about where it is. */
#include "libop/trace/stream.h"

static const uint8_t *value_of(const struct oplens_run *run, const struct oplens_access *access)
{
	return access->value_at == OPLENS_ABSENT ? NULL : run->data + access->value_at;
}

// The next record of the present step's runs, if it has one.
static bool next_in_runs(struct oplens_stream *stream)
{
	struct record_cursor *at = &stream->cursor;
	for (; at->run < stream->step.count; at->run++, at->instruction = at->access = 0) {
		const struct oplens_run *run = &stream->runs[at->run];
		const struct oplens_block *block = run->block;
		while (at->access < block->access_count ||
		       at->instruction < block->instruction_count) {
			const struct oplens_access *access = at->access < block->access_count
								     ? &block->accesses[at->access]
								     : NULL;
			if (access && access->instruction < at->instruction) {
				at->access++;
				at->ahead.records--;
				at->record = (struct oplens_record){
					access->type,
					run->context + access->instruction,
					oplens_address(run, access),
					access->size,
					block->instructions[access->instruction].address,
					value_of(run, access)};
				if (at->record.address || !access->is_masked)
					return true;
				stream->ordinals.records--;
				stream->thread->ordinals.records--;
				continue;
			}
			const struct oplens_instruction *next =
				&block->instructions[at->instruction];
			at->record = (struct oplens_record){
				next->type,    run->context + at->instruction++,
				next->address, next->length,
				next->address, next->bytes};
			if (next->type == OPLENS_CONTINUED)
				continue;
			at->ahead.records--;
			at->ahead.instructions -= oplens_is_fetch(next->type);
			return true;
		}
	}
	return false;
}

static const struct oplens_record *next_unheld(struct oplens_stream *stream)
{
	while (!next_in_runs(stream)) {
		const struct oplens_step *step = oplens_next_step(stream);
		if (!step || step->record.type < OPLENS_CONTINUED)
			return step ? &step->record : NULL;
	}
	return &stream->cursor.record;
}

const struct oplens_record *oplens_next(struct oplens_stream *stream)
{
	struct record_cursor *at = &stream->cursor;
	at->is_synthetic = false;
	if (!at->held_count)
		return next_unheld(stream);
	const struct oplens_record *record = &at->held[--at->held_count];
	at->is_synthetic = at->held_count && at->held_are_synthetic;
	at->ahead.records -= !at->is_synthetic;
	at->ahead.instructions -= !at->held_count;
	return record;
}

static bool is_marker(const struct oplens_record *record, enum oplens_marker kind)
{
	return record->type == OPLENS_MARKER && record->size == kind;
}

// Puts back an instruction, behind the latest time and CPU.
static void hold(struct oplens_stream *stream, const struct oplens_record *instruction,
		 bool after_markers)
{
	struct record_cursor *at = &stream->cursor;
	at->held[0] = *instruction;
	at->held[1] = (struct oplens_record){
		.type = OPLENS_MARKER, .address = stream->cpu_marker, .size = OPLENS_MARK_CPU};
	at->held[2] = (struct oplens_record){.type = OPLENS_MARKER,
					     .address = stream->answers[OPLENS_LAST_TIME],
					     .size = OPLENS_MARK_TIME};
	at->held_count = stream->answers[OPLENS_LAST_TIME] ? 3 : 1;
	at->held_are_synthetic = !after_markers;
	at->ahead.records += after_markers ? 3 : 1;
	at->ahead.instructions++;
}

void oplens_skip(struct oplens_stream *stream, uint64_t instructions)
{
	struct record_cursor *at = &stream->cursor;
	int markers = 0; // how much of a time and a CPU marker came last
	for (const struct oplens_record *record; (record = oplens_next(stream));) {
		if (oplens_is_fetch(record->type) && !instructions--)
			return hold(stream, record, markers == 2);
		markers = at->is_synthetic			? 0
			  : is_marker(record, OPLENS_MARK_TIME) ? 1
			  : is_marker(record, OPLENS_MARK_CPU)	? 2 * (markers == 1)
								: 0;
		if (at->held_count || at->ahead.instructions > instructions)
			continue;
		instructions -= at->ahead.instructions;
		at->ahead = (struct ordinals){0};
		at->run = stream->step.count;
	}
}

static int64_t input_number(const struct oplens_stream *stream)
{
	struct oplens_trace *trace = stream->trace;
	if (!stream_is_by_core(stream))
		return stream->thread->shard;
	TRACE_LOCKED(trace);
	uint64_t key = map_key(stream->thread->task.pid, stream->thread->task.tid);
	if (!map_get(&trace->inputs, key))
		map_put(&trace->inputs, key, trace->inputs.count + 1);
	return (int64_t)map_get(&trace->inputs, key) - 1;
}

static int64_t ask_thread(const struct oplens_stream *stream, enum oplens_query query)
{
	const struct trace_thread *thread = stream->thread;
	const struct ordinals *ahead = &stream->cursor.ahead;
	int64_t core = stream_is_by_core(stream) ? (int64_t)stream->source->number - 1 : -1;
	switch (thread ? query : OPLENS_QUERIES) {
	case OPLENS_INPUT_RECORD_ORDINAL:
		return (int64_t)(thread->ordinals.records - ahead->records);
	case OPLENS_INPUT_INSTRUCTION_ORDINAL:
		return (int64_t)(thread->ordinals.instructions - ahead->instructions);
	case OPLENS_IS_KERNEL:
		return thread->kernel_depth > 0;
	case OPLENS_SHARD:
		return core >= 0 ? core : thread->shard;
	case OPLENS_CPU:
		return core >= 0 ? core : thread->cpu;
	case OPLENS_INPUT:
		return input_number(stream);
	case OPLENS_PID:
		return (int32_t)thread->task.pid;
	case OPLENS_TID:
		return (int32_t)thread->task.tid;
	default:
		return -1;
	}
}

int64_t oplens_query(const struct oplens_stream *stream, enum oplens_query query)
{
	switch (query) {
	case OPLENS_RECORD_ORDINAL:
		return (int64_t)(stream->ordinals.records - stream->cursor.ahead.records);
	case OPLENS_INSTRUCTION_ORDINAL:
		return (int64_t)(stream->ordinals.instructions - stream->cursor.ahead.instructions);
	case OPLENS_IS_SYNTHETIC:
		return stream->cursor.is_synthetic;
	case OPLENS_IS_BY_CORE:
		return stream_is_by_core(stream);
	case OPLENS_INPUT_TO_INPUT ... OPLENS_IDLE_TO_INPUT:
		return stream_is_by_core(stream) ? stream->answers[query] : -1;
	case OPLENS_MIGRATIONS:
		return stream_is_by_core(stream) ? -1 : stream->answers[query];
	case OPLENS_STORED_RECORDS:
	case OPLENS_ENCODINGS:
		return stream->source->live_pid ? -1 : stream->answers[query];
	case OPLENS_FIRST_TIME ... OPLENS_CHUNK_SIZE:
	case OPLENS_WORKLOAD:
	case OPLENS_DIRECT_SWITCH_REQUESTS:
		return stream->answers[query];
	default:
		return ask_thread(stream, query);
	}
}

const char *oplens_name(const struct oplens_stream *stream)
{
	return stream->source->name ? stream->source->name : stream->process.process_name;
}
