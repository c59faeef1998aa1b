// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A stream is one sequence of a trace's records, such as those of one process. Most of them say
 * that a basic block ran. The stream follows calls and returns from those to keep each thread's
 * call stack, counts each run under its calling context, and hands the runs to the analyses in
 * steps of up to RUNS_IN_STEP.
 */
#pragma once

#include "libop/trace/callstack.h"
#include "libop/trace/checkpoint.h"
#include "libop/trace/data_map.h"
#include "libop/trace/tally.h"

enum { FILE_TYPE_BY_CORE = 0x10000 };

struct ordinals {
	uint64_t records, instructions;
};

struct trace_thread {
	struct callstack stack;
	// The block that ran last, whose flow has yet to be followed.
	const struct block *last;
	oplens_context last_base;
	uint64_t last_sp;

	struct trace_task task;
	uint64_t key; // by which its source knows it
	uint32_t shard;
	int64_t cpu;
	unsigned kernel_depth;
	struct ordinals ordinals;
	struct heap_block freed; // by its last call of free or realloc
};

struct fold_row {
	uint64_t fold; // as in a call_frame
	uint64_t costs[COSTS];
};

typedef VEC(struct task_figure {
	struct trace_task task;
	struct figure figure;
}) task_figures;

// What the analyses have counted, and will add to the stream later.
struct unsettled {
	tally_items items;
	task_figures figures;
};

// Where oplens_next is within the present step.
struct record_cursor {
	size_t run, instruction, access;
	struct ordinals ahead; // what is left of the step
	struct oplens_record record, held[3];
	size_t held_count; // they come, last first, before anything else
	bool held_are_synthetic, is_synthetic;
};

struct oplens_stream {
	struct oplens_trace *trace;
	struct stream_source *source;
	struct cursor input;
	struct trace_thread *thread; // NULL until the first, and after one ends
	struct blocks blocks;
	struct cct cct;
	uint64_t costs[COSTS];
	uint64_t fold, fold_start[COSTS]; // the call that is folded now, and the costs as it began
	struct intern folds;
	uint64_t next_admission, instructions_told;

	VEC(struct trace_thread *) threads;
	struct map threads_by_key, creators;
	struct trace_task process;
	struct code_map code;
	struct data_map data;
	struct tally_table tally;
	struct map scopes; // a context, to its struct scope
	oplens_metric allocated, unfreed;
	oplens_object first_own_object; // those before it were its parent's
	task_figures figures;
	struct checkpoint checkpoint;
	// Set while analyses read the stream. It must not change what they go on to count.
	void (*list_unsettled)(void *analyses, struct unsettled *list);
	void *analyses;

	struct ordinals ordinals;
	int64_t answers[OPLENS_QUERIES]; // those that are simply kept
	uint64_t cpu_marker;
	const struct trace_thread *last_runner;
	bool has_begun, is_idle, exit_pending, ended;
	struct oplens_step step;
	struct oplens_run runs[RUNS_IN_STEP];
	VEC(struct oplens_touch) touches;
	bool has_touches;
	struct record_cursor cursor;
	struct error *failure;
};

struct oplens_stream *stream_create(struct oplens_trace *trace);
// The stream of the child of a fork, as it is at that moment.
struct oplens_stream *stream_fork(struct oplens_stream *parent);
void stream_destroy(struct oplens_stream *stream);
// Borrows the source, and reads up to its first step.
void stream_begin(struct oplens_stream *stream, struct stream_source *source);

// Adds the costs of the call that is folded now to its row.
void stream_settle_fold(struct oplens_stream *stream);
// Makes a step of one run.
void stream_run_alone(struct oplens_stream *stream, const struct block *block, const uint8_t *data);
// Follows the last block's flow to one that does not run. Returns its context, and the flow left.
oplens_context stream_interrupt(struct oplens_stream *stream, const struct block *block,
				enum block_flow *left);
// Takes the control record at the start of the input. True if it makes a step.
bool stream_take_control(struct oplens_stream *stream);
// threads.c. The arguments are those of the records.
void stream_switch_thread(struct oplens_stream *stream, const uint64_t *arguments);
void stream_take_marker(struct oplens_stream *stream, uint64_t kind, uint64_t value);
void stream_enter_signal(struct oplens_stream *stream, const uint64_t *arguments);
void stream_leave_signal(struct oplens_stream *stream);
// Lets go of a thread whose exit has been seen.
void stream_end_thread(struct oplens_stream *stream);

static inline bool stream_is_by_core(const struct oplens_stream *stream)
{
	return stream->answers[OPLENS_FILE_TYPE] & FILE_TYPE_BY_CORE;
}

// The instruction of a valid context.
static inline const struct oplens_instruction *
stream_instruction(const struct oplens_stream *stream, oplens_context context,
		   const struct block **block)
{
	const struct slot *slot = cct_slot(&stream->cct, context);
	*block = stream->blocks.all.at[slot->block];
	return &(*block)->public.instructions[context - slot->base];
}

// The loop that carries the pairs of a context with itself.
struct scope {
	struct module *module;
	uint64_t address;
};
