// SPDX-License-Identifier: GPL-2.0-or-later
/* The threads of a stream: which one runs, its markers, and its signals. */
#include "libop/trace/stream.h"

// The first thread of a forked process is the one that forked.
static struct trace_thread *add_thread(struct oplens_stream *stream, uint64_t key)
{
	struct trace_thread *thread = stream->has_begun ? NULL : stream->thread;
	if (!thread) {
		thread = xcalloc(1, sizeof(*thread));
		thread->last = stream->blocks.all.at[BLOCK_ROOT];
		callstack_init(&thread->stack, &stream->cct, &stream->blocks,
			       map_remove(&stream->creators, key), stream->threads.count);
		vec_push(&stream->threads, thread);
	}
	thread->key = key;
	thread->cpu = -1;
	thread->task = stream->process;
	thread->task.application = stream->code.application;
	memcpy(thread->task.thread_name, stream->process.process_name, TASK_NAME_SIZE);
	thread->shard = stream->has_begun || stream->source->live_pid ? stream->trace->shards++
								      : stream->source->number - 1;
	stream->has_begun = true;
	map_put_pointer(&stream->threads_by_key, key, thread);
	return thread;
}

// In a trace by core, a thread that has been away may have run on another.
static void lose_stack(struct oplens_stream *stream)
{
	if (!stream_is_by_core(stream))
		return;
	callstack_restart(&stream->thread->stack, &stream->cct,
			  stream->blocks.all.at[BLOCK_BEGUN_INSIDE]);
	stream->thread->last = stream->blocks.all.at[BLOCK_ROOT];
}

void stream_switch_thread(struct oplens_stream *stream, const uint64_t *arguments)
{
	struct trace_thread *known = map_get_pointer(&stream->threads_by_key, arguments[0]),
			    *thread = known ? known : add_thread(stream, arguments[0]),
			    *before = stream->thread;
	thread->task.tid = arguments[1];
	thread->task.pid = arguments[2];
	if (!known && (stream->trace->wants & OPLENS_OBJECTS))
		data_map_add_stack(&stream->data, arguments[3], arguments[4], thread->task.tid);
	stream->thread = thread;
	if (thread != before)
		lose_stack(stream);
	stream_settle_fold(stream);
}

void stream_end_thread(struct oplens_stream *stream)
{
	stream->exit_pending = false;
	// In a saved trace, markers may follow a thread's end.
	if (!stream->source->live_pid)
		return;
	struct trace_thread *thread = take(stream->thread);
	stream_settle_fold(stream);
	map_remove(&stream->threads_by_key, thread->key);
	callstack_deinit(&thread->stack);
}

void stream_take_marker(struct oplens_stream *stream, uint64_t kind, uint64_t value)
{
	static const uint8_t kept[] = {[OPLENS_MARK_TIME] = OPLENS_LAST_TIME,
				       [OPLENS_MARK_FILE_TYPE] = OPLENS_FILE_TYPE,
				       [OPLENS_MARK_LINE_SIZE] = OPLENS_LINE_SIZE,
				       [OPLENS_MARK_VERSION] = OPLENS_VERSION,
				       [OPLENS_MARK_PAGE_SIZE] = OPLENS_PAGE_SIZE,
				       [OPLENS_MARK_CHUNK_SIZE] = OPLENS_CHUNK_SIZE};
	struct trace_thread *thread = stream->thread;
	int64_t *answers = stream->answers;
	if (kind < ARRAY_SIZE(kept) && kept[kind])
		answers[kept[kind]] = (int64_t)value;
	if (kind == OPLENS_MARK_TIME && !answers[OPLENS_FIRST_TIME]) {
		answers[OPLENS_FIRST_TIME] = (int64_t)value;
	} else if (kind == OPLENS_MARK_CPU) {
		int64_t cpu = (uint32_t)value == UINT32_MAX ? -1 : (int64_t)(value & 0xfff);
		answers[OPLENS_MIGRATIONS] += thread->cpu >= 0 && cpu >= 0 && cpu != thread->cpu;
		thread->cpu = cpu;
		stream->cpu_marker = value;
	} else if (kind == OPLENS_MARK_KERNEL || kind == OPLENS_MARK_SWITCH) {
		thread->kernel_depth++;
	} else if (kind == OPLENS_MARK_KERNEL_END || kind == OPLENS_MARK_SWITCH_END) {
		thread->kernel_depth -= thread->kernel_depth > 0;
	} else if (kind == OPLENS_MARK_DIRECT_SWITCH) {
		answers[OPLENS_DIRECT_SWITCH_REQUESTS]++;
	} else if (kind == OPLENS_MARK_IDLE && !stream->is_idle) {
		answers[OPLENS_INPUT_TO_IDLE] += stream->last_runner != NULL;
		stream->is_idle = true;
		lose_stack(stream);
		stream_settle_fold(stream);
	}
}

void stream_enter_signal(struct oplens_stream *stream, const uint64_t *arguments)
{
	struct trace_thread *thread = stream->thread;
	const struct block *block = blocks_interrupted(
		&stream->blocks, &stream->code, arguments[0] ? arguments[0] : thread->last->end);
	enum block_flow flow;
	oplens_context context = stream_interrupt(stream, block, &flow);
	callstack_enter_signal(&thread->stack, &stream->cct, block, context, flow, arguments[1],
			       arguments[2]);
	thread->last = stream->blocks.all.at[BLOCK_ARRIVAL];
}

void stream_leave_signal(struct oplens_stream *stream)
{
	bool arrives = callstack_leave_signal(&stream->thread->stack) == BLOCK_ARRIVES;
	stream->thread->last = stream->blocks.all.at[arrives ? BLOCK_ARRIVAL : BLOCK_ROOT];
	stream_settle_fold(stream);
}
