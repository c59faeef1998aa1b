// SPDX-License-Identifier: GPL-2.0-or-later
// Counts the loads and stores that straddle two cache lines, and prints where the first was.
//   cc lines.c $(pkg-config --cflags --libs oplens) -o lines && ./lines ./app && opreport -l
#include <oplens.h>
#include <stdio.h>
#include <stdlib.h>

static oplens_metric straddles;

static void print_context(struct oplens_stream *stream, oplens_context context)
{
	struct oplens_frame frames[4];
	size_t count = oplens_expand(stream, context, frames, 4);
	for (size_t i = 0; i < count && i < 4; i++)
		printf("  %s, line %u\n", frames[i].function ? frames[i].function : "?",
		       frames[i].line);
}

// This runs once for each process, on a thread of its own.
static void read_stream(struct oplens_stream *stream, void *unused)
{
	bool is_first = true;
	(void)unused;
	for (const struct oplens_record *record; (record = oplens_next(stream));) {
		if (record->type > OPLENS_STORE || record->address % 64 + record->size <= 64)
			continue;
		oplens_object object = oplens_object_at(stream, record->address);
		oplens_add(stream, straddles, record->context, 0, object, 1);
		if (is_first) {
			printf("instruction %lld:\n",
			       (long long)oplens_query(stream, OPLENS_INSTRUCTION_ORDINAL));
			print_context(stream, record->context);
		}
		is_first = false;
	}
}

int main(int argc, char **argv)
{
	struct oplens_trace *trace = NULL;
	char *error = oplens_open_command(argv + (argc > 0), OPLENS_OBJECTS, &trace);
	if (!error && !(error = oplens_record_to(trace, "oprofile_data"))) {
		straddles = oplens_new_metric(trace, "straddles", "Accesses across two lines");
		error = oplens_read(trace, read_stream, NULL);
	}
	int status = error ? fprintf(stderr, "%s\n", error) > 0 : oplens_exit_status(trace);
	free(error);
	oplens_close(trace);
	return status;
}
