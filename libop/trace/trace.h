// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A trace is the complete record of what some programs executed: live, from the tracer, or saved,
 * from drmemtrace files. It is made of streams (see stream.h), which a driver finds and which are
 * read in parallel. This is what they share: the session, the code files and the strings.
 *
 * A trace does not pass through the recorder. It has far too many records for that, so each stream
 * counts by calling context, and makes entries of the sums when it ends (see store.h).
 */
#pragma once

#include "libop/attribute/tasks.h"
#include "libop/trace/oplens.h"

enum { DEFAULT_CONTEXT_LIMIT = 1000000 };

// Where the streams come from. It is the first member of the driver's own state.
struct trace_driver {
	// Reads every stream, by trace_read_stream or trace_start_stream.
	struct error *(*read)(struct oplens_trace *trace);
	void (*destroy)(struct trace_driver *driver);
};

// The records of one stream. It is the first member of the source's own state.
struct stream_source {
	uint32_t number;		     // of the stream, from 1
	uint32_t parent_stream, fork_serial; // 0 unless it goes on from a fork
	uint32_t live_pid;		     // 0 unless it is a process that runs now
	const char *name;
	// The next records, or none at the end.
	struct error *(*fill)(struct stream_source *source, struct oplens_stream *stream,
			      struct cursor *ret);
	void (*destroy)(struct stream_source *source);
	struct wire_ring *ring; // gets the hooks, unless NULL
};

enum cost { COST_INSTRUCTIONS, COST_LOADS, COST_STORES, COST_CALLS, COSTS };

struct trace_task {
	uint32_t pid, tid;
	char process_name[TASK_NAME_SIZE], thread_name[TASK_NAME_SIZE];
	struct module *application;
};

struct oplens_trace {
	struct trace_driver *driver;
	unsigned wants;
	size_t context_limit; // blocks under distinct callers, beyond which light ones are folded
	oplens_reader *read;
	void *argument;
	int exit_status;
	bool has_checkpoints;	       // and is current from its start; see checkpoint.h
	_Atomic uint64_t instructions; // so far
	atomic_uint shards;
	atomic_bool is_saved_in_part;

	pthread_mutex_t lock; // for all that follows, and for every module
	pthread_cond_t changed;
	struct session *session; // NULL if nothing is stored
	struct sink sink;
	struct debug_search search;
	struct search_paths paths;
	struct modules modules;
	struct map files;	   // a module, to its struct code_file
	struct strtab strings;	   // that clients were given
	struct map shape_traits;   // a shape, to the bits of the access that its entries have
	struct map inputs;	   // process and thread, to a number from 1
	struct map running;	   // the numbers of the streams that are being read
	struct map forked_streams; // a stream and a fork's serial number, to the child's stream
	uint64_t time_us;	   // of the entries
	struct symbolizer *checkpoint_symbolizer; // NULL until it is needed
	uint32_t checkpoint_epoch;
	struct error *failure;
};

static inline void trace_unlock(struct oplens_trace **trace)
{
	pthread_mutex_unlock(&(*trace)->lock);
}

// Holds the lock until the end of the scope.
#define TRACE_LOCKED(trace)                                           \
	cleanup(trace_unlock) struct oplens_trace *locked_ = (trace); \
	pthread_mutex_lock(&locked_->lock)

// Takes the driver, even on failure.
struct error *trace_create(struct trace_driver *driver, unsigned wants, struct oplens_trace **ret);
struct error *trace_open_session(struct oplens_trace *trace, const char *directory,
				 enum session_mode mode, struct ownership ownership);
// Reads all streams, without ending the session.
struct error *trace_read(struct oplens_trace *trace, oplens_reader *read, void *argument);
/*
 * For a trace with checkpoints: makes its session current, writes what is new, and returns any
 * failure of a stream. Call it about once a second.
 */
struct error *trace_tend(struct oplens_trace *trace);
// Ends the session, if there is one, and makes it current.
struct error *trace_commit(struct oplens_trace *trace);

// Both take the source. The second reads it on a new thread.
void trace_read_stream(struct oplens_trace *trace, struct stream_source *source);
void trace_start_stream(struct oplens_trace *trace, struct stream_source *source);
void trace_wait_for_streams(struct oplens_trace *trace);
// Keeps the first failure. Accepts NULL.
void trace_fail(struct oplens_trace *trace, struct error *error);

// A shape: the metric on top of those of `rest`.
oplens_metric trace_metric(struct oplens_trace *trace, oplens_metric rest, const char *name,
			   const char *description, uint32_t flags);
void trace_fact(struct oplens_trace *trace, const char *key, const char *format, ...)
	printf_like(3, 4);

// An amount that belongs to a thread or a CPU, and to no context.
struct figure {
	oplens_metric metric;
	uint32_t cpu;	// its number plus 1, or 0
	uint64_t index; // within a histogram
	uint64_t amount;
};

void trace_add_figure(struct oplens_trace *trace, const struct trace_task *task,
		      struct figure figure);
// The caller of these two holds the lock. The second returns the task's row in the sink's profile.
void trace_push_figure(const struct oplens_trace *trace, struct sink *sink,
		       const struct trace_task *task, struct figure figure);
uint32_t trace_task_row(struct sink *sink, const struct trace_task *task);
