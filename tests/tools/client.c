// SPDX-License-Identifier: GPL-2.0-or-later
// A client of the library, for its tests: `client MODE PATH [NUMBER]`, or `client live COMMAND...`.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "libop/trace/oplens.h"

static void print_answers(const struct oplens_stream *stream)
{
	for (enum oplens_query query = 0; query < OPLENS_QUERIES; query++)
		printf(" %" PRId64, oplens_query(stream, query));
	printf(" %s\n", oplens_name(stream));
}

// Each line is a record's type, size and address, and then the answer to every query.
static void list_records(struct oplens_stream *stream, void *skipped)
{
	flockfile(stdout);
	if (skipped)
		oplens_skip(stream, strtoull(skipped, NULL, 10));
	for (const struct oplens_record *record; (record = oplens_next(stream));) {
		printf("%d %" PRIu64 " %" PRIu64, record->type, record->size, record->address);
		print_answers(stream);
	}
	funlockfile(stdout);
}

static void list_ends(struct oplens_stream *stream, void *unused)
{
	int64_t tid = oplens_query(stream, OPLENS_TID);
	(void)unused;
	while (oplens_next_step(stream))
		;
	flockfile(stdout);
	printf("0 0 %" PRId64, tid);
	print_answers(stream);
	funlockfile(stdout);
}

// Compares each load from the variable `halves` with the one before.
static void compare(struct oplens_stream *stream, void *unused)
{
	oplens_context last = 0;
	int left = 4;
	(void)unused;
	for (const struct oplens_record *record; left && (record = oplens_next(stream));) {
		if (record->type != OPLENS_LOAD)
			continue;
		oplens_object object = oplens_object_at(stream, record->address);
		if (oplens_object_kind(stream, object) != OPLENS_STATIC)
			continue;
		const char *name = oplens_describe(stream, object).name;
		if (!name || strcmp(name, "halves") != 0)
			continue;
		struct oplens_frame frame;
		oplens_expand(stream, record->context, &frame, 1);
		printf("%s %d %d %d %d %.3s\n", frame.function, record->bytes[0],
		       oplens_same_context(stream, last, record->context),
		       oplens_same_callers(stream, last, record->context),
		       oplens_same_line(stream, last, record->context), frame.disassembly);
		last = record->context;
		left--;
	}
}

static char *list_costs(const char *directory, const char *const *specification)
{
	struct oplens_session *session;
	char *error = oplens_session_open(directory, specification, &session);
	if (error)
		return error;
	const struct oplens_cost *cost;
	for (size_t position = 0; (cost = oplens_session_next(session, 0, &position));) {
		printf("%s", cost->process);
		for (size_t i = cost->frame_count; i--;)
			printf(";%s", cost->frames[i].function);
		printf(" %" PRIu64 "\n", cost->weight);
	}
	oplens_session_close(session);
	return NULL;
}

int main(int argc, char **argv)
{
	struct oplens_trace *trace = NULL;
	char *error;
	if (argc < 3)
		return 2;
	if (strcmp(argv[1], "session") == 0) {
		error = list_costs(argv[2], (const char *const *)argv + 3);
	} else if (strcmp(argv[1], "live") == 0) {
		error = oplens_open_command(argv + 2, OPLENS_OBJECTS | OPLENS_LOADED_VALUES,
					    &trace);
		error = error ? error : oplens_read(trace, compare, NULL);
	} else if (!(error = oplens_open(argv[2], &trace))) {
		error = oplens_read(trace, strcmp(argv[1], "ends") == 0 ? list_ends : list_records,
				    argv[3]);
	}
	oplens_close(trace);
	int status = error && fprintf(stderr, "%s\n", error);
	free(error);
	return status;
}
