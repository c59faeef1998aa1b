// SPDX-License-Identifier: GPL-2.0-or-later
#include <asm/perf_regs.h>

#include "libop/attribute/recorder.h"
#include "libop/profile/reader.h"
#include "libop/stream/order.h"
#include "libop/trace/stream.h"
#include "tests/unit/suites.h"

static const struct stream_event event = {
	.attr = {
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TIME |
			       PERF_SAMPLE_STACK_USER | PERF_SAMPLE_WEIGHT,
		.sample_period = 7,
	}};

struct sample_bytes {
	struct perf_event_header header;
	uint64_t id, ip, time, room, stack[32], valid, weight;
};

static struct sample_bytes make_sample(uint64_t time, uint64_t valid)
{
	return (struct sample_bytes){{PERF_RECORD_SAMPLE, 0, sizeof(struct sample_bytes)},
				     5,
				     0x1234,
				     time,
				     256,
				     {1, 2, 3},
				     valid,
				     99};
}

START_TEST(compaction_keeps_every_field)
{
	for (uint64_t valid = 0; valid <= 256; valid += 4) {
		struct sample_bytes bytes = make_sample(42, valid), copy;
		struct record record;
		ck_assert_uint_le(record_compact(&copy, &bytes, &event, false), valid + 72);
		ck_assert(record_parse(&copy, &event, &record));
		ck_assert_uint_eq(record.sample.user.copy_size, valid);
		ck_assert_int_eq(record.sample.user.copy_end,
				 valid == 256 ? COPY_FULL : COPY_SHORT);
		ck_assert_mem_eq(record.sample.user.copy, bytes.stack, valid);
		ck_assert_uint_eq(record.sample.weight, 99);
		ck_assert_uint_eq(record.sample.period, 7);
		ck_assert_uint_eq(record_time(&copy, &event.attr), 42);
		ck_assert_uint_eq(record_id(&copy, &event.attr), 5);
	}
}

START_TEST(short_records_are_malformed)
{
	struct sample_bytes bytes = make_sample(1, 8);
	struct record record;
	for (bytes.header.size = 8; bytes.header.size < sizeof(bytes); bytes.header.size++)
		ck_assert(!record_parse(&bytes, &event, &record));
	bytes.valid = 257;
	ck_assert(!record_parse(&bytes, &event, &record));
}

START_TEST(fields_after_an_empty_stack_copy_are_not_believed)
{
	struct stream_event precise = {
		.attr = {.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
					PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC,
			 .sample_regs_user = 1}};
	// As Linux writes it: the latency stands where the data source should.
	struct {
		struct perf_event_header header;
		uint64_t abi, ax, room, extra, latency;
	} bytes = {{PERF_RECORD_SAMPLE, 0, sizeof(bytes)}, PERF_SAMPLE_REGS_ABI_64, .latency = 324};
	struct record record;
	ck_assert(record_parse(&bytes, &precise, &record));
	ck_assert_uint_eq(record.sample.data_source, 0);
}

static void note_time(void *times, const struct record *record)
{
	*(uint64_t *)times = *(uint64_t *)times * 10 + record->time_ns;
}

START_TEST(records_wait_for_their_time)
{
	struct sample_bytes samples[] = {make_sample(3, 0), make_sample(5, 0), make_sample(1, 0),
					 make_sample(4, 0)};
	cleanup(order_free) order queue = {0};
	uint64_t times = 0;
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		vec_push(&queue, {samples[i].time, (const uint8_t *)&samples[i], &event, NULL});
		if (i == 2)
			order_release(&queue, 3, note_time, &times);
	}
	ck_assert_uint_eq(times, 13);
	order_release(&queue, UINT64_MAX, note_time, &times);
	ck_assert_uint_eq(times, 1345);
}

static void keep_driver(struct trace_driver *driver)
{
	(void)driver;
}

// The tracer's definition of a block of one load. Returns the stream's failure.
static struct error *define_load(unsigned wants, uint32_t address_at)
{
	struct {
		struct wire_control head;
		uint64_t arguments[4];
		struct wire_access access;
		uint8_t length, code[3];
	} record = {{WIRE_CONTROL + WIRE_DEFINE, 4, sizeof(struct wire_access) + 4},
		    {0x1000, 1, 1, 8},
		    {address_at, WIRE_ABSENT, WIRE_ABSENT, .size = 8},
		    3,
		    {0x48, 0x8b, 0x07}};
	struct trace_driver driver = {.destroy = keep_driver};
	struct stream_source source = {.name = "synthetic"};
	struct oplens_trace *trace;
	assert_ok(trace_create(&driver, wants, &trace));
	struct oplens_stream *stream = stream_create(trace);
	stream->source = &source;
	stream->input = cursor_over(&record, sizeof(record));
	stream_take_control(stream);
	struct error *failure = take(stream->failure);
	stream_destroy(stream);
	oplens_close(trace);
	return failure;
}

START_TEST(a_traced_access_has_the_address_that_was_asked_for)
{
	assert_ok(define_load(OPLENS_ADDRESSES, 0));
	assert_ok(define_load(0, WIRE_ABSENT));
	assert_error(define_load(OPLENS_ADDRESSES, WIRE_ABSENT), "malformed record");
	assert_error(define_load(OPLENS_ADDRESSES, 1), "malformed record");
}

START_TEST(no_file_passes_for_another_source)
{
	struct perf_event_header bytes = {RECORD_HEAP_CHANGES, 0, sizeof(bytes)};
	struct record record;
	ck_assert(record_parse(&bytes, &event, &record));
	ck_assert_uint_eq(record.type, 0);
}

// A recording of this process, whose records the test makes.
struct recording {
	struct debug_search search;
	struct search_paths paths;
	struct session *session;
	struct recorder *recorder;
};

static void begin_recording(struct recording *recording)
{
	*recording = (struct recording){0};
	assert_ok(session_open("made", false, (struct ownership){.uid = -1}, &recording->session));
	assert_ok(session_commit(recording->session));
	struct recorder_options options = {
		.live = true, .search = &recording->search, .paths = &recording->paths};
	assert_ok(recorder_create(recording->session, &options, &recording->recorder));
	recorder_add_event(recording->recorder, &(struct event_declaration){.name = "made"});
	recorder_read_process(recording->recorder, getpid());
}

static void find_node(void *node, const struct entry *entries, size_t count)
{
	for (size_t i = 0; i < count; i++)
		*(uint32_t *)node = entries[i].node ?: *(uint32_t *)node;
}

// The context of its one sample, innermost first: distances from that frame, and any cause.
static char *end_recording(struct recording *recording)
{
	assert_ok(recorder_finish(recording->recorder));
	recorder_destroy(recording->recorder);
	session_close(recording->session);
	cleanup(reader_deinit) struct reader reader;
	reader_init(&reader, ALL_TIME);
	assert_ok(reader_add_session(&reader, "made/samples/current"));
	const struct profile *profile = &reader.profile;
	uint32_t node = 0;
	reader_scan(&reader, find_node, &node);
	uint64_t first = profile_frame(profile, profile_node(profile, node)->frame)->address;
	autostrings string_vec words = {0};
	for (; node; node = profile_node(profile, node)->parent) {
		const struct frame *frame =
			profile_frame(profile, profile_node(profile, node)->frame);
		const struct image_row *image = profile_image(profile, frame->image);
		if (image->kind == IMAGE_CUT)
			strings_add(&words, "%s", profile_string(profile, image->path));
		else
			strings_add(&words, "%d", (int)(frame->address - first));
	}
	return strings_join(&words, ";");
}

START_TEST(a_sample_may_come_with_ready_frames)
{
	static const char *const wanted[] = {
		[FRAMES_GO_ON] = "0;9;19;the sample has no copy of the stack",
		[FRAMES_AT_ROOT] = "0;9;19",
		[FRAMES_NO_RULE] = "0;9;19;the code has no unwind information"};
	uint64_t ip = (uintptr_t)end_recording, returns[] = {ip + 10, ip + 20};
	for (enum frames_end end = 0; end < ARRAY_SIZE(wanted); end++) {
		struct recording recording;
		begin_recording(&recording);
		struct record record = {.type = PERF_RECORD_SAMPLE,
					.misc = PERF_RECORD_MISC_USER,
					.event = &event,
					.pid = getpid(),
					.tid = getpid()};
		record.sample = (struct sample){.ip = ip,
						.period = 1,
						.user = {.frames = (const uint8_t *)returns,
							 .frame_count = 2,
							 .frames_end = end}};
		recorder_take(recording.recorder, &record);
		autofree char *context = end_recording(&recording);
		ck_assert_str_eq(context, wanted[end]);
	}
}

static __attribute__((noinline)) uint64_t return_address(void)
{
	return (uintptr_t)__builtin_return_address(0);
}

// A sample at a function's entry, whose full copy ends within the frame of its caller.
static char *context_of_full_copy(bool cuts)
{
	struct stream_event copying = {
		.attr = {.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_REGS_USER |
					PERF_SAMPLE_STACK_USER,
			 .sample_regs_user =
				 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP,
			 .sample_stack_user = 24,
			 .sample_period = 1}};
	uint64_t ip = (uintptr_t)return_address;
	struct {
		struct perf_event_header header;
		uint64_t ip;
		uint32_t pid, tid;
		uint64_t abi, fp, sp, pc, room, stack[3], valid;
	} bytes = {{PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(bytes)},
		   ip,
		   getpid(),
		   getpid(),
		   PERF_SAMPLE_REGS_ABI_64,
		   0x10100,
		   0x10000,
		   ip,
		   24,
		   {return_address()},
		   24},
	  copy;
	struct recording recording;
	struct record record;
	begin_recording(&recording);
	record_compact(&copy, &bytes, &copying, cuts);
	ck_assert(record_parse(&copy, &copying, &record));
	recorder_take(recording.recorder, &record);
	return end_recording(&recording);
}

START_TEST(a_stack_that_a_backlog_cut_is_not_blamed_on_its_depth)
{
	autofree char *whole = context_of_full_copy(false), *cut = context_of_full_copy(true);
	ck_assert_str_eq(strrchr(whole, ';'), ";the stack was deeper than the copy");
	ck_assert_str_eq(strrchr(cut, ';'),
			 ";the copy was dropped because the profiler had fallen behind");
}

Suite *record_suite(void)
{
	return SUITE("record", a_traced_access_has_the_address_that_was_asked_for,
		     compaction_keeps_every_field, short_records_are_malformed,
		     fields_after_an_empty_stack_copy_are_not_believed, records_wait_for_their_time,
		     no_file_passes_for_another_source, a_sample_may_come_with_ready_frames,
		     a_stack_that_a_backlog_cut_is_not_blamed_on_its_depth);
}
