// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A part is one self-contained file of a session: a header, then checksummed, compressed chunks
 * that are only ever appended. See doc/session-format.md.
 */
#pragma once

#include <pthread.h>
#include <zstd.h>

#include "libop/base/error.h"
#include "libop/profile/codec.h"

#define PART_SUFFIX ".oplens"

enum {
	PART_VERSION = 1,
	PART_HEADER_SIZE = 12,
	CHUNK_LIMIT = 1 << 30,	    // bytes, uncompressed
	ENTRIES_IN_CHUNK = 1 << 12, // few enough to be decoded within a core's cache
};

enum chunk_kind {
	CHUNK_TABLES = 1,
	CHUNK_NAMES, // tables too, but with strings that are numbered on their own
	CHUNK_ENTRIES,
	CHUNK_END,	   // has the times of the whole part
	CHUNK_COMPACT_END, // the same, of a part that has been compacted
};

struct time_range {
	uint64_t first_us, last_us; // inclusive
};

#define ALL_TIME ((struct time_range){0, UINT64_MAX})

static inline bool time_ranges_meet(struct time_range a, struct time_range b)
{
	return a.first_us <= b.last_us && b.first_us <= a.last_us;
}

struct chunk_header {
	uint32_t kind, packed_size, size;
	uint32_t checksum; // of this header, with 0 here
	uint64_t packed_checksum;
	struct time_range times; // of its entries
};

// Who owns the files of a session, and who may read them.
struct ownership {
	uid_t uid; // -1 for ourselves
	gid_t gid;
	bool private;
};

// Any thread may write. A failed write leaves the file as it was, and may be tried again.
struct part_writer {
	pthread_mutex_t lock;
	char *path;
	int fd, level;
	uint64_t size;
	struct time_range times;
	ZSTD_CCtx *zstd;
};

// Creates the file `name` in the directory, whose path is for messages. `level` is zstd's.
struct error *part_create(int directory, const char *directory_path, const char *name,
			  const struct ownership *ownership, int level, struct part_writer **ret);
void part_destroy(struct part_writer *part);
struct error *part_write_chunk(struct part_writer *part, enum chunk_kind kind,
			       struct time_range times, const byte_vec *contents);
struct error *part_write_tables(struct part_writer *part, enum chunk_kind kind,
				const struct profile *profile, struct written *written);
// Removes from `entries` those that were written.
struct error *part_write_entries(struct part_writer *part, entry_vec *entries);
struct error *part_write_end(struct part_writer *part, enum chunk_kind kind);
uint64_t part_size(struct part_writer *part);

// These read an open part.

struct error *part_check_header(int fd, const char *path);
// False if there is no whole, undamaged header at the offset.
bool part_read_header(int fd, uint64_t offset, struct chunk_header *ret);
// The contents of the chunk whose header is at the offset. False if they are damaged.
bool part_read_contents(int fd, uint64_t offset, const struct chunk_header *header, ZSTD_DCtx *zstd,
			byte_vec *ret);
// The last header of a part that was closed; false for any other.
bool part_read_end(int fd, struct chunk_header *ret);
bool part_has_writer(int fd);
