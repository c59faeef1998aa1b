// SPDX-License-Identifier: GPL-2.0-or-later
/* What a saved trace holds, counted by kind, and the schedule that it was recorded with. */
#pragma once

#include "libop/trace/stream.h"

enum census_count {
	CENSUS_RECORDS,
	CENSUS_STORED_RECORDS,
	CENSUS_THREADS,
	CENSUS_DISTINCT,
	CENSUS_REPEATS,
	CENSUS_PREFETCHES,
	CENSUS_FLUSHES,
	CENSUS_ENCODINGS,
	CENSUS_SYSTEM_CALLS,
	CENSUS_MAY_BLOCK,
	CENSUS_SCHEDULE_MARKERS,
	CENSUS_TRANSFER_MARKERS,
	CENSUS_IDLE_MARKERS,
	CENSUS_OTHER_MARKERS,
	CENSUS_COUNTS,
};

enum schedule_count {
	SCHEDULE_INSTRUCTIONS,
	SCHEDULE_MIGRATIONS,
	SCHEDULE_TO_TASK,
	SCHEDULE_TO_IDLE,
	SCHEDULE_FROM_IDLE,
	SCHEDULE_COUNTS
};

// A stretch of one thread on one CPU.
struct stretch {
	uint64_t time;
	uint32_t task, cpu;
	uint64_t instructions;
};

// What the streams of a trace share, under its lock.
struct census_totals {
	struct oplens_trace *trace;
	oplens_metric counts[CENSUS_COUNTS], schedule[SCHEDULE_COUNTS];
	struct map addresses;
	struct map task_numbers; // a process and thread, to its position plus 1
	VEC(struct trace_task) tasks;
	VEC(struct stretch) stretches;
	bool by_core;
};

void census_totals_init(struct census_totals *totals, struct oplens_trace *trace);
// Adds the schedule to the session, once all streams have been read.
void census_totals_write(struct census_totals *totals);
void census_totals_deinit(struct census_totals *totals);

struct census;

struct census *census_create(struct oplens_stream *stream, struct census_totals *totals);
// Adds the counts to the session.
void census_destroy(struct census *census);
void census_take(struct census *census, const struct oplens_step *step);
