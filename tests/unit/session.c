// SPDX-License-Identifier: GPL-2.0-or-later
// Synthetic sessions, written through the sink and read back through a query.
#include <sys/eventfd.h>

#include "daemon/rings/drain.h"
#include "libop/attribute/sink.h"
#include "libop/base/file.h"
#include "libop/report/query.h"
#include "tests/unit/suites.h"

// Writes `count` samples in distinct contexts, with weights 1, 2, 3 and so on.
static void write_session(const char *directory, uint64_t count, uint64_t between_flushes)
{
	struct session *session;
	struct debug_search search = {0};
	struct sink sink;
	assert_ok(session_open(directory, false, (struct ownership){.uid = -1}, &session));
	assert_ok(session_commit(session));
	assert_ok(sink_init(&sink, session, &search, NULL));
	struct module *module =
		module_create(image_create(IMAGE_ANONYMOUS, "synthetic"), NULL, &search);
	uint32_t shape = sink_shape(
		&sink, 0,
		sink_metric(&sink, "synthetic", "", (struct metric){.flags = METRIC_PRIMARY}), 0);
	for (uint64_t i = 1; i <= count; i++) {
		uint32_t node = sink_node(&sink, sink_node(&sink, 0, module, i % 7), module, i);
		vec_push(&sink.entries,
			 {.time_us = i, .count = 1, .weight = i, .node = node, .shape = shape});
		if (i % between_flushes == 0)
			assert_ok(sink_flush(&sink));
	}
	assert_ok(sink_end_part(&sink));
	sink_deinit(&sink);
	module_unref(module);
	session_close(session);
}

struct outcome {
	uint64_t weight, parts;
	bool complains;
};

static struct outcome read_session(const char *directory, struct time_range times)
{
	cleanup(selection_deinit) struct selection selection;
	cleanup(reader_deinit) struct reader reader;
	cleanup(query_deinit) struct query query = {0};
	cleanup(labels_deinit) struct labels labels = {.profile = &reader.profile};
	selection_init(&selection);
	reader_init(&reader, times);
	struct error *error = selection_read(&selection, directory, &reader);
	if (!error)
		error = query_run(&query, &reader, &labels, &selection, (struct query_options){0});
	struct outcome outcome = {query.columns.count ? query.columns.at->total.weight : 0,
				  reader.parts.count,
				  error || reader.damage.count || reader.unfinished};
	error_free(error);
	return outcome;
}

START_TEST(large_profiles_roll_over_and_add_up)
{
	write_session("rolling", 600000, 10000);
	struct outcome all = read_session("rolling", ALL_TIME),
		       some = read_session("rolling", (struct time_range){101, 200});
	ck_assert_uint_gt(all.parts, 1);
	ck_assert_uint_eq(all.weight, UINT64_C(600000) * 600001 / 2);
	ck_assert(!all.complains);
	ck_assert_uint_eq(some.parts, 1);
	ck_assert_uint_eq(some.weight, 15050);
}

START_TEST(every_cut_and_flipped_bit_is_noticed)
{
	write_session("damaged", 30, 10);
	autostrings string_vec names = {0};
	file_list(&names, "damaged/samples/current");
	autofree char *path = concat("damaged/samples/current/", names.at[0], NULL);
	autoclose int fd = open(path, O_RDWR);
	off_t size = lseek(fd, 0, SEEK_END);
	for (off_t at = 0; at < size; at++) {
		uint8_t byte;
		ck_assert(file_read_at(fd, &byte, 1, at) &&
			  file_write_at(fd, &(uint8_t){byte ^ 1 << at % 8}, 1, at));
		ck_assert(read_session("damaged", ALL_TIME).complains);
		ck_assert(file_write_at(fd, &byte, 1, at));
	}
	ck_assert(!read_session("damaged", ALL_TIME).complains);
	while (size--) {
		ck_assert_int_eq(ftruncate(fd, size), 0);
		struct outcome outcome = read_session("damaged", ALL_TIME);
		ck_assert(outcome.complains);
		ck_assert(outcome.weight == 0 || outcome.weight == 55 || outcome.weight == 210 ||
			  outcome.weight == 465);
	}
}

START_TEST(a_session_has_one_writer)
{
	struct session *first, *second;
	assert_ok(session_open("locked", false, (struct ownership){.uid = -1}, &first));
	assert_error(session_open("locked", true, (struct ownership){.uid = -1}, &second),
		     "another profiler");
	session_close(first);
}

enum { RING_BYTES = 1 << 20, RECORD_BYTES = 1 << 10, RING_RECORDS = RING_BYTES / RECORD_BYTES };

// Passes a ringful of records through a drain that nobody takes batches from.
static void fill_ring(struct drain *drain, uint32_t type, uint32_t pid)
{
	struct ring *ring = drain->counters->rings.at;
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
	} start = {{type, 0, RECORD_BYTES}, pid, pid};
	for (size_t at = 0; at < RING_BYTES; at += RECORD_BYTES)
		memcpy((uint8_t *)ring->data + at, &start, sizeof(start));
	__atomic_fetch_add(&ring->header->data_head, RING_BYTES, __ATOMIC_RELEASE);
	drain_now(drain);
}

START_TEST(a_flood_of_mappings_is_bounded_counted_and_spares_others)
{
	static struct perf_event_mmap_page header;
	static uint8_t data[RING_BYTES];
	static struct drain drain;
	struct ring ring = {
		.fd = eventfd(0, 0), .header = &header, .data = data, .size = RING_BYTES};
	struct channel channel = {0};
	struct counters counters = {
		.channels = {&channel, 1, 1}, .rings = {&ring, 1, 1}, .ring_seconds = 1};
	assert_ok(drain_start(&drain, &counters));
	for (int i = 0; i < 50; i++)
		fill_ring(&drain, PERF_RECORD_MMAP2, 7);
	size_t flooded = drain.backlog;
	ck_assert_uint_lt(flooded, 8 << 20);
	fill_ring(&drain, PERF_RECORD_MMAP2, 8);
	ck_assert_uint_ge(drain.backlog, flooded + RING_BYTES);
	for (int i = 0; i < 149; i++)
		fill_ring(&drain, PERF_RECORD_FORK, 9);
	ck_assert_uint_lt(drain.backlog, 129 << 20);

	uint64_t records = 0;
	for (struct batch *batch; (batch = drain_next(&drain)); drain_release(&drain, batch)) {
		records += batch->records.count + batch->dropped;
		order_free(&batch->records);
	}
	ck_assert_uint_eq(records, (uint64_t)200 * RING_RECORDS);
	fill_ring(&drain, PERF_RECORD_MMAP2, 7);
	ck_assert_uint_ge(drain.backlog, RING_BYTES);
	drain_stop(&drain);
}

START_TEST(a_prepared_commit_is_undone)
{
	write_session("undone", 1, 1);
	write_session("undone", 2, 1);
	struct session *session;
	assert_ok(session_open("undone", false, (struct ownership){.uid = -1}, &session));
	assert_ok(session_prepare_commit(session));
	ck_assert_uint_eq(read_session("undone", ALL_TIME).weight, 0);
	session_close(session);
	ck_assert_uint_eq(read_session("undone", ALL_TIME).weight, 3);
	ck_assert(rename("undone/samples/current", "undone/samples/later") == 0 &&
		  rename("undone/samples/previous", "undone/samples/current") == 0);
	ck_assert_uint_eq(read_session("undone", ALL_TIME).weight, 1);
}

START_TEST(shares_of_a_sum_that_wrapped_still_sort)
{
	uint64_t huge = percent_key(percent_of(UINT64_MAX, 1));
	ck_assert_uint_gt(huge, percent_key(100));
	ck_assert_uint_eq(huge, percent_key(percent_of(UINT64_MAX, 2)));
	ck_assert_uint_gt(percent_key(0.002), percent_key(0.001));
	ck_assert_uint_eq(percent_key(-1), 0);
}

Suite *session_suite(void)
{
	return SUITE("session", shares_of_a_sum_that_wrapped_still_sort,
		     large_profiles_roll_over_and_add_up, every_cut_and_flipped_bit_is_noticed,
		     a_session_has_one_writer, a_prepared_commit_is_undone,
		     a_flood_of_mappings_is_bounded_counted_and_spares_others);
}
