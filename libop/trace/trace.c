// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/trace.h"

#include "libop/base/queue.h"
#include "libop/trace/stream.h"

struct error *trace_create(struct trace_driver *driver, unsigned wants, struct oplens_trace **ret)
{
	struct oplens_trace *trace = xmalloc(sizeof(*trace));
	*trace = (struct oplens_trace){.driver = driver,
				       .wants = wants,
				       .context_limit = DEFAULT_CONTEXT_LIMIT,
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .changed = PTHREAD_COND_INITIALIZER,
				       .time_us = clock_ns(CLOCK_REALTIME) / NS_PER_US};
	debug_search_init(&trace->search);
	strtab_init(&trace->strings);
	trace->modules = (struct modules){.search = &trace->search, .paths = &trace->paths};
	struct error *error = sink_init(&trace->sink, NULL, &trace->search, NULL);
	if (error)
		oplens_close(trace);
	else
		*ret = trace;
	return error;
}

void oplens_close(struct oplens_trace *trace)
{
	if (!trace)
		return;
	trace->driver->destroy(trace->driver);
	for (struct map_slot *slot = NULL; (slot = map_next(&trace->forked_streams, slot));)
		stream_destroy(slot->pointer);
	symbolizer_destroy(trace->checkpoint_symbolizer);
	sink_deinit(&trace->sink);
	session_close(trace->session);
	code_close_files(trace);
	modules_deinit(&trace->modules);
	debug_search_deinit(&trace->search);
	strings_free(&trace->paths.directories);
	strtab_deinit(&trace->strings);
	map_free(&trace->shape_traits);
	map_free(&trace->inputs);
	map_free(&trace->running);
	map_free(&trace->forked_streams);
	error_free(trace->failure);
	free(trace);
}

struct error *trace_open_session(struct oplens_trace *trace, const char *directory,
				 enum session_mode mode, struct ownership ownership)
{
	if (trace->session)
		return error_new("the trace is recorded to %s already", trace->session->path);
	TRY(session_open(directory, mode, ownership, &trace->session));
	trace->sink.session = trace->session;
	profile_add_fact(&trace->sink.profile, FACT_EXACT, "yes");
	return NULL;
}

struct error *trace_read(struct oplens_trace *trace, oplens_reader *read, void *argument)
{
	trace->read = read;
	trace->argument = argument;
	trace_fail(trace, trace->driver->read(trace));
	trace_wait_for_streams(trace);
	if (trace->forked_streams.count)
		trace_fact(
			trace, FACT_NOTE,
			"%zu of the command's forks are not counted: they failed, or the child could not reach the profiler, as after chroot.",
			(size_t)trace->forked_streams.count);
	return take(trace->failure);
}

struct error *trace_tend(struct oplens_trace *trace)
{
	TRACE_LOCKED(trace);
	if (trace->failure)
		return take(trace->failure);
	// The first write gives the facts and metrics, which checkpoints leave out.
	if (!trace->sink.part && trace->sink.epoch == 1)
		TRY(sink_write_more(&trace->sink));
	if (trace->session->pending)
		TRY(session_commit(trace->session));
	return sink_flush(&trace->sink);
}

struct error *trace_commit(struct oplens_trace *trace)
{
	if (!trace->session)
		return NULL;
	TRY(sink_end_part(&trace->sink));
	TRY(symbolizer_wait(trace->sink.symbolizer, 0));
	return session_commit(trace->session);
}

void trace_fail(struct oplens_trace *trace, struct error *error)
{
	TRACE_LOCKED(trace);
	if (trace->failure)
		error_free(error);
	else
		trace->failure = error;
}

// NULL if the parent's stream ends short of the fork.
static struct oplens_stream *await_fork(struct oplens_trace *trace,
					const struct stream_source *source)
{
	TRACE_LOCKED(trace);
	uint64_t key = map_key(source->parent_stream, source->fork_serial);
	while (!map_get(&trace->forked_streams, key) &&
	       map_get(&trace->running, source->parent_stream))
		pthread_cond_wait(&trace->changed, &trace->lock);
	return (struct oplens_stream *)map_remove(&trace->forked_streams, key);
}

static void set_running(struct oplens_trace *trace, uint32_t number, bool running)
{
	TRACE_LOCKED(trace);
	if (running)
		map_put(&trace->running, number, 1);
	else
		map_remove(&trace->running, number);
	pthread_cond_broadcast(&trace->changed);
}

void trace_read_stream(struct oplens_trace *trace, struct stream_source *source)
{
	struct oplens_stream *stream =
		source->parent_stream ? await_fork(trace, source) : stream_create(trace);
	if (stream) {
		stream_begin(stream, source);
		if (trace->read && stream->thread)
			trace->read(stream, trace->argument);
		while (oplens_next_step(stream))
			;
		// A run cannot be read again, so what there is of it is kept.
		if (stream->failure && source->live_pid)
			trace_fact(trace, FACT_NOTE, "Process %u is counted only in part: %s.",
				   source->live_pid, stream->failure->message);
		else
			trace_fail(trace, take(stream->failure));
	} else {
		trace_fact(trace, FACT_NOTE,
			   "Process %u is left out: its parent was killed as it forked.",
			   source->live_pid);
	}
	if (stream) {
		trace->instructions += stream->costs[COST_INSTRUCTIONS] - stream->instructions_told;
		trace_fail(trace, checkpoint_supersede(stream));
		stream_destroy(stream);
	}
	source->destroy(source);
}

struct started {
	struct oplens_trace *trace;
	struct stream_source *source;
};

static void *read_started(void *context)
{
	struct started started = *(struct started *)context;
	free(context);
	uint32_t number = started.source->number;
	trace_read_stream(started.trace, started.source);
	set_running(started.trace, number, false);
	return NULL;
}

void trace_start_stream(struct oplens_trace *trace, struct stream_source *source)
{
	struct started *started = xmalloc(sizeof(*started));
	*started = (struct started){trace, source};
	set_running(trace, source->number, true);
	pthread_t thread;
	struct error *error = thread_start(&thread, "oplens-stream", read_started, started);
	if (!error) {
		pthread_detach(thread);
		return;
	}
	trace_fail(trace, error);
	set_running(trace, source->number, false);
	source->destroy(source);
	free(started);
}

void trace_wait_for_streams(struct oplens_trace *trace)
{
	TRACE_LOCKED(trace);
	while (trace->running.count)
		pthread_cond_wait(&trace->changed, &trace->lock);
}

oplens_metric trace_metric(struct oplens_trace *trace, oplens_metric rest, const char *name,
			   const char *description, uint32_t flags)
{
	TRACE_LOCKED(trace);
	struct metric metric = {.count = !(flags & METRIC_AUXILIARY), .flags = flags};
	return sink_shape(&trace->sink, rest, sink_metric(&trace->sink, name, description, metric),
			  0);
}

oplens_metric oplens_new_metric(struct oplens_trace *trace, const char *name,
				const char *description)
{
	return trace_metric(trace, 0, name, description, METRIC_PRIMARY | METRIC_UNSAMPLED);
}

void trace_fact(struct oplens_trace *trace, const char *key, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *value = format_text_list(format, arguments);
	va_end(arguments);
	TRACE_LOCKED(trace);
	profile_add_fact(&trace->sink.profile, key, value);
}

uint32_t trace_task_row(struct sink *sink, const struct trace_task *task)
{
	struct task row = {.pid = task->pid, .tid = task->tid};
	row.process_name = strtab_add(&sink->profile.strings, task->process_name);
	row.thread_name = strtab_add(&sink->profile.strings, task->thread_name);
	row.application = task->application ? sink_image(sink, task->application) : 0;
	return sink_task(sink, row);
}

void trace_push_figure(const struct oplens_trace *trace, struct sink *sink,
		       const struct trace_task *task, struct figure figure)
{
	vec_push(&sink->entries, {.time_us = trace->time_us,
				  .count = figure.amount,
				  .weight = figure.amount,
				  .node = sink_marker(sink, 0, IMAGE_MARKER, THREAD_LABEL),
				  .task = trace_task_row(sink, task),
				  .shape = figure.metric,
				  .cpu = figure.cpu,
				  .address = figure.index});
}

void trace_add_figure(struct oplens_trace *trace, const struct trace_task *task,
		      struct figure figure)
{
	TRACE_LOCKED(trace);
	if (trace->session && figure.amount)
		trace_push_figure(trace, &trace->sink, task, figure);
}

char *oplens_record_to(struct oplens_trace *trace, const char *directory)
{
	return error_to_message(
		trace_open_session(trace, directory, SESSION_NEW, ownership_of_invoker()));
}

char *oplens_read(struct oplens_trace *trace, oplens_reader *read, void *argument)
{
	struct error *error = trace_read(trace, read, argument);
	return error_to_message(error ? error : trace_commit(trace));
}

int oplens_exit_status(const struct oplens_trace *trace)
{
	return trace->exit_status;
}
