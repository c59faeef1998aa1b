// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/checkpoint.h"

#include <errno.h>
#include <inttypes.h>

#include "libop/base/clock.h"
#include "libop/trace/store.h"
#include "libop/trace/summary.h"

// A busy program waits while a summary is made, so one that took long puts the next one off.
#define SHORTEST_INTERVAL_NS (2 * NS_PER_S)
#define LONGEST_INTERVAL_NS (8 * NS_PER_S)

enum {
	INTERVAL_PER_COST = 50,
	COMPRESSION_LEVEL = 1,
	QUICKLY_STORED = 100000, // rows of a stream's tables
};

void checkpoint_deinit(struct checkpoint *checkpoint)
{
	if (checkpoint->is_published)
		close_indirect(&checkpoint->fd);
	free(checkpoint->name);
	free(checkpoint->draft_name);
}

static void choose_names(struct checkpoint *checkpoint, const struct oplens_stream *stream)
{
	const struct job *job = &stream->trace->session->job;
	autofree char *rank = job->ranks ? format_text(RANK_PREFIX "%u-", job->rank) : xstrdup("");
	checkpoint->name = format_text("%s%" PRIu64 "-%u-%d" PART_SUFFIX, rank,
				       clock_ns(CLOCK_REALTIME), stream->source->number, getpid());
	checkpoint->draft_name = concat(checkpoint->name, ".draft", NULL);
}

// The caller of these two holds the trace's lock.

static struct error *write_draft(struct oplens_stream *stream, struct sink *sink)
{
	struct oplens_trace *trace = stream->trace;
	struct part_writer *part;
	if (!trace->checkpoint_symbolizer)
		TRY(symbolizer_create(&trace->search, NULL, &trace->checkpoint_symbolizer));
	const struct session *session = trace->session;
	unlinkat(session->directory, stream->checkpoint.draft_name, 0);
	TRY(part_create(session->directory, session->path, stream->checkpoint.draft_name,
			&session->ownership, COMPRESSION_LEVEL, &part));
	struct error *error = part_write_tables(part, CHUNK_TABLES, &sink->profile, &sink->written)
				      ?: part_write_entries(part, &sink->entries);
	if (error) {
		part_destroy(part);
		return error;
	}
	symbolizer_submit(trace->checkpoint_symbolizer, part, &sink->unnamed, true);
	stream->checkpoint.draft = symbolizer_submitted(trace->checkpoint_symbolizer);
	return NULL;
}

static void remove_files(struct oplens_stream *stream)
{
	const struct checkpoint *checkpoint = &stream->checkpoint;
	int directory = stream->trace->session->directory;
	// One that cannot be removed is emptied, or it would be added to the final counts.
	if (unlinkat(directory, checkpoint->name, 0) < 0 && errno != ENOENT &&
	    checkpoint->is_published)
		(void)!ftruncate(checkpoint->fd, 0);
	unlinkat(directory, checkpoint->draft_name, 0);
}

static void destroy_summary(struct summary **summary)
{
	summary_destroy(*summary);
}

// After a failure, as on a full disk, the last checkpoint stands, and says how far it goes.
static bool begin_draft(struct oplens_stream *stream)
{
	struct oplens_trace *trace = stream->trace;
	cleanup(destroy_summary) struct summary *summary = summary_create(stream);
	TRACE_LOCKED(trace);
	if (session_is_being_disturbed(trace->session))
		return false;
	// A module remembers its id in the profile of one epoch; the trace's own sink counts up.
	cleanup(sink_deinit) struct sink sink = {.session = trace->session,
						 .epoch = --trace->checkpoint_epoch};
	profile_init(&sink.profile);
	summary_store(summary, &sink);
	sink_note(
		&sink,
		"Process %u (%s) had not ended, and is counted up to %" PRIu64
		" s into the recording. Its lighter calls are [folded], and its lighter code counts at the start of its function.",
		stream->source->live_pid, stream->process.process_name,
		(clock_ns(CLOCK_REALTIME) / NS_PER_US - trace->time_us) / 1000000);
	struct error *error = write_draft(stream, &sink);
	bool has_begun = !error;
	error_free(error);
	return has_begun;
}

static bool publish_draft(struct oplens_stream *stream)
{
	struct checkpoint *checkpoint = &stream->checkpoint;
	TRACE_LOCKED(stream->trace);
	int directory = stream->trace->session->directory;
	checkpoint->draft = 0;
	autoclose int fd = openat(directory, checkpoint->draft_name,
				  O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (renameat(directory, checkpoint->draft_name, directory, checkpoint->name) < 0)
		return false;
	if (checkpoint->is_published)
		close_indirect(&checkpoint->fd);
	checkpoint->fd = take_fd(&fd);
	checkpoint->is_published = true;
	return true;
}

// Whether its names have been written.
static bool is_draft_whole(const struct oplens_stream *stream)
{
	struct symbolizer *symbolizer = stream->trace->checkpoint_symbolizer;
	if (symbolizer_finished(symbolizer) < stream->checkpoint.draft)
		return false;
	struct error *error = symbolizer_wait(symbolizer, SIZE_MAX);
	bool is_whole = !error;
	error_free(error);
	return is_whole;
}

void checkpoint_tend(struct oplens_stream *stream, bool is_idle)
{
	struct checkpoint *checkpoint = &stream->checkpoint;
	if (!stream->trace->has_checkpoints || !stream->has_begun)
		return;
	if (checkpoint->draft && is_draft_whole(stream) && !publish_draft(stream))
		checkpoint->instructions = 0;
	uint64_t now_ns = monotonic_ns(), instructions = stream->costs[COST_INSTRUCTIONS];
	checkpoint->last_ns = checkpoint->last_ns ?: now_ns;
	uint64_t interval_ns =
		is_idle ? 0 : MIN(checkpoint->cost_ns * INTERVAL_PER_COST, LONGEST_INTERVAL_NS);
	if (now_ns - checkpoint->last_ns < MAX(interval_ns, SHORTEST_INTERVAL_NS) ||
	    checkpoint->draft || instructions == checkpoint->instructions)
		return;
	if (!checkpoint->name)
		choose_names(checkpoint, stream);
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (begin_draft(stream))
		checkpoint->instructions = instructions;
	checkpoint->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	checkpoint->last_ns = monotonic_ns();
}

// The checkpoint stands until the final counts are whole, names and all, in a part of their own.
static struct error *store_apart(struct oplens_stream *stream)
{
	struct oplens_trace *trace = stream->trace;
	{
		TRACE_LOCKED(trace);
		TRY(sink_end_part(&trace->sink));
		trace->sink.part = session_create_draft(
			trace->session, stream->checkpoint.draft_name, stream->checkpoint.name);
		TRY(store_stream(stream));
		TRY(sink_end_part(&trace->sink));
	}
	TRY(symbolizer_wait(trace->sink.symbolizer, 0));
	TRACE_LOCKED(trace);
	return sink_flush(&trace->sink); // which renames the draft
}

struct error *checkpoint_supersede(struct oplens_stream *stream)
{
	struct oplens_trace *trace = stream->trace;
	if (!trace->session || !stream->has_begun)
		return NULL;
	store_prepare(stream);
	if (stream->checkpoint.is_published && !session_has_lost_broker() &&
	    stream->cct.count + stream->tally.count > QUICKLY_STORED)
		return store_apart(stream);
	TRACE_LOCKED(trace);
	if (stream->checkpoint.name)
		remove_files(stream);
	TRY(store_stream(stream));
	return sink_flush(&trace->sink);
}
