// SPDX-License-Identifier: GPL-2.0-or-later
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
	struct source_of_records source = {.name = "synthetic"};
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

Suite *record_suite(void)
{
	return SUITE("record", a_traced_access_has_the_address_that_was_asked_for,
		     compaction_keeps_every_field, short_records_are_malformed,
		     fields_after_an_empty_stack_copy_are_not_believed,
		     records_wait_for_their_time);
}
