// SPDX-License-Identifier: GPL-2.0-or-later
/* DynamoRIO's final traces: reading them, and saving a live trace as one. */
#pragma once

#include "libop/trace/stream.h"

struct __attribute__((packed)) dr_record {
	uint16_t type, size;
	uint64_t value;
};

// The types that enum oplens_type leaves out.
enum {
	DR_BUNDLE = 17,
	DR_CODE_FLUSH_END = 19,
	DR_DATA_FLUSH_END = 21,
	DR_THREAD = 22,
	DR_PROCESS = 24,
	DR_HEADER = 25,
	DR_FOOTER = 26,
	DR_MAYBE_FETCHED = 30,
	DR_ENCODING = 47,
	DR_TYPES = 50,
};

enum { DR_VERSION = 7 };

// drmemtrace_files.c

// Whether a path is for trace_open: a directory, or a file that begins as a trace does.
bool is_drmemtrace(const char *path);
struct error *trace_open(const char *path, struct oplens_trace **ret);

// drmemtrace_decode.c: turns stored records into those of protocol.h.

struct dr_decoder;

struct dr_decoder *dr_decoder_create(const char *path);
void dr_decoder_destroy(struct dr_decoder *decoder);
// With no records, the file has ended. The result lasts until the next call, and may be empty.
struct error *dr_decode(struct dr_decoder *decoder, struct oplens_stream *stream,
			const struct dr_record *records, size_t count, struct cursor *ret);

// drmemtrace_save.c

struct saver;

// Makes the directory, which must hold no trace yet.
struct error *saver_prepare(const char *directory);
struct saver *saver_create(struct oplens_stream *stream, const char *directory);
// A failure to write becomes a note of the session.
void saver_destroy(struct saver *saver);
void saver_take(struct saver *saver, const struct oplens_step *step);
