// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Reads a perf.data file or stream, in one pass, and hands over its records in order of time.
 * No count in the input sizes an allocation beyond the bytes that are really there.
 */
#pragma once

#include <zstd.h>

#include "libop/stream/order.h"
#include "libop/stream/perf_header.h"

// Bytes that have been read and not yet used.
struct window {
	uint8_t *bytes;
	size_t start, end;
	uint64_t to_skip;
};

struct perf_data {
	int fd;
	const char *name; // for messages
	FILE *spooled;	  // a copy of a file that came through a pipe
	struct perf_header header;
	uint64_t size;	   // of the input; 0 if unknown
	uint64_t position; // of the next byte to read
	uint64_t data_end; // UINT64_MAX to read to the end
	bool unfinished;   // perf did not live to close it, or it ends within a record
	struct window input, unpacked;
	ZSTD_DStream *zstd;
	struct block_pool pool;
	struct record_block *block;
	order queue;
	uint64_t latest_ns, round_ns;
	uint64_t round_bytes, round_packed_bytes; // queued in this round, and unpacked for that
	record_fn deliver;
	void *context;
};

// Reads the header. Borrows the descriptor and the name. On failure the caller still closes it.
struct error *perf_data_open(struct perf_data *data, int fd, const char *name, record_fn deliver,
			     void *context);
void perf_data_close(struct perf_data *data);
// Reads on a little. In a stream, the header grows as it goes.
struct error *perf_data_step(struct perf_data *data, bool *done);
