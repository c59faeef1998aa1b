// SPDX-License-Identifier: GPL-2.0-or-later
// Synthetic sessions, written through the sink and read back through a query.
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
		     a_session_has_one_writer);
}
