// SPDX-License-Identifier: GPL-2.0-or-later
/* The two sources of a trace, each through the analyses that can follow it. */
#include "libop/analysis/analysis.h"
#include "libop/trace/drmemtrace.h"
#include "tests/fuzz/fuzz.h"
#include "utils/analysis_options.h"

enum { FEW_CONTEXTS = 20 }; // so that a small input gets folded

// Takes the trace.
static void analyse(struct oplens_trace *trace, const struct analysis_options *options)
{
	REQUIRE(fuzz_accepts(trace_open_session(trace, ".", SESSION_NEW, FUZZ_OWNER)));
	if (fuzz_accepts(analysis_run(trace, options)))
		fuzz_read_back(trace->session);
	oplens_close(trace);
}

// As a client of the library would.
static void read_records(struct oplens_stream *stream, void *skip)
{
	while (oplens_next(stream)) {
		for (enum oplens_query query = 0; query < OPLENS_QUERIES; query++)
			oplens_query(stream, query);
		if (*(uint8_t *)skip)
			oplens_skip(stream, *(uint8_t *)skip);
	}
}

// Input: a byte that chooses the reader, and a drmemtrace file.
void fuzz_drmemtrace(struct cursor input)
{
	uint8_t choice = cursor_uint(&input, 1), skip = choice >> 4;
	fuzz_write("input.trace", input);
	struct oplens_trace *trace;
	REQUIRE(is_drmemtrace("input.trace") && fuzz_accepts(trace_open("input.trace", &trace)));
	if (choice & 1) {
		fuzz_accepts(trace_read(trace, read_records, &skip));
		oplens_close(trace);
		return;
	}
	struct analysis_options options = ANALYSIS_DEFAULTS;
	options.census = options.reuse_options.unified = true;
	options.reuse = choice & 2;
	options.context_limit = choice & 4 ? FEW_CONTEXTS : 0;
	analyse(trace, &options);
}

// A process that sends the input, and if that forks, a child that sends it again.
struct replay {
	struct trace_driver driver;
	struct stream_source source;
	struct cursor all, left;
};

static struct error *fill(struct stream_source *source, struct oplens_stream *stream,
			  struct cursor *ret)
{
	struct replay *replay = (void *)((char *)source - offsetof(struct replay, source));
	(void)stream;
	*ret = cursor_split(&replay->left, cursor_left(&replay->left));
	return NULL;
}

static void keep_source(struct stream_source *source)
{
	(void)source;
}

static void keep_driver(struct trace_driver *driver)
{
	(void)driver;
}

static struct error *read_processes(struct oplens_trace *trace)
{
	struct replay *replay = (struct replay *)trace->driver;
	for (uint32_t parent = 0; parent < 2; parent++) {
		replay->left = replay->all;
		replay->source = (struct stream_source){.number = parent + 1,
							.parent_stream = parent,
							.live_pid = getpid(),
							.fill = fill,
							.destroy = keep_source};
		trace_read_stream(trace, &replay->source);
	}
	return NULL;
}

// Input: a word that chooses the analyses, and the records of libop/trace/protocol.h.
void fuzz_tracer(struct cursor input)
{
	uint32_t choice = cursor_u32(&input);
	struct analysis_options options = ANALYSIS_DEFAULTS;
	options.waste.kinds = choice & 7;
	options.memory = choice & 8;
	options.reuse = choice & 16;
	options.context_limit = choice & 32 ? FEW_CONTEXTS : 0;
	struct replay replay = {.driver = {read_processes, keep_driver},
				.all = cursor_split(&input, cursor_left(&input) / 4 * 4)};
	struct oplens_trace *trace;
	REQUIRE(fuzz_accepts(trace_create(&replay.driver, analysis_wants(&options), &trace)));
	analyse(trace, &options);
}
