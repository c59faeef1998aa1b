// SPDX-License-Identifier: GPL-2.0-or-later
/* Input: a perf.data file or stream. If it imports, the session must be sound. */
#include "daemon/perf_data/import.h"
#include "libop/base/file.h"
#include "tests/fuzz/fuzz.h"

static struct error *run(struct import *import, struct session *session,
			 const struct search_paths *paths, unsigned logs)
{
	TRY(import_start(import, session, paths, logs));
	for (bool done = false; !done;)
		TRY(import_step(import, &done));
	fuzz_read_back(session);
	return NULL;
}

void fuzz_perf_data(struct cursor input)
{
	size_t size = cursor_left(&input);
	autoclose int fd = file_from_memory(input.at, size);
	struct import import;
	struct search_paths paths = {0};
	struct session *session = NULL;
	if (fuzz_accepts(import_open(&import, fd, "input"))) {
		session = fuzz_open_session();
		// A file may have an odd byte at its end, which here asks for the logs.
		fuzz_accepts(run(&import, session, &paths,
				 size % 2 ? IBS_LOG_MEMORY | IBS_LOG_BRANCHES : 0));
	}
	import_close(&import);
	session_close(session);
}
