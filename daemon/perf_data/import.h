// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The source that reads a perf.data file or stream. It declares the events and facts of the header
 * to a recorder, and passes on the records in order of time. So a recording from other hardware
 * runs through the same code as live samples do.
 */
#pragma once

#include "libop/attribute/recorder.h"
#include "libop/stream/perf_data.h"

struct import {
	struct perf_data data;
	struct debug_search search;
	struct recorder *recorder;
	size_t events_taken, build_ids_taken; // of the header's
	uint64_t lost_by_count; // perf's closing counts, which repeat what LOST records said
	struct error *failure;
};

// Reads the header. On failure the caller still closes the import.
struct error *import_open(struct import *import, int fd, const char *name);
void import_close(struct import *import);
// `logs` is a set of IBS_LOG_ bits. Borrows the session and the paths.
struct error *import_start(struct import *import, struct session *session,
			   const struct search_paths *paths, unsigned logs);
// Imports a little more; once *done, the session is complete.
struct error *import_step(struct import *import, bool *done);
