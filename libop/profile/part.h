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
#include "libop/profile/spool.h"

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

/*
 * Any thread may write. A failed write leaves the file as it was, and may be tried again. A part
 * from part_begin rarely fails: it holds what it cannot write yet, for part_flush.
 */
struct part_writer {
	pthread_mutex_t lock; // guards the rest
	unsigned references;
	char *path;
	int level;
	struct spool file;
	// The header and every chunk of tables or names, from which a lost file is begun again.
	byte_vec tables;
	struct time_range times;
	bool is_ended;
	bool is_abandoned; // whatever is written is thrown away
	ZSTD_CCtx *zstd;
};

// Creates the file `name` in the directory, whose path is for messages. `level` is zstd's.
struct error *part_create(int directory, const char *directory_path, const char *name,
			  const struct ownership *ownership, int level, struct part_writer **ret);
// A part that has no file until part_move gives it one. The path is for messages.
struct part_writer *part_begin(const char *path, int level);
// Each reference, the first too, ends with part_destroy.
struct part_writer *part_ref(struct part_writer *part);
void part_destroy(struct part_writer *part);
struct error *part_write_chunk(struct part_writer *part, enum chunk_kind kind,
			       struct time_range times, const byte_vec *contents);
struct error *part_write_tables(struct part_writer *part, enum chunk_kind kind,
				const struct profile *profile, struct written *written);
// Removes from `entries` those that were written.
struct error *part_write_entries(struct part_writer *part, entry_vec *entries);
struct error *part_write_end(struct part_writer *part, enum chunk_kind kind);
uint64_t part_size(struct part_writer *part);

// These look after a part from part_begin.

// Tries to write what is held. The error says why some of it still is.
struct error *part_flush(struct part_writer *part);
// Makes sure that this many more bytes can be written, whoever fills the disk.
struct error *part_reserve(struct part_writer *part, uint64_t bytes);
// Whether its end has been written to its file.
bool part_is_complete(struct part_writer *part);
bool part_is_abandoned(struct part_writer *part);
bool part_has_file(struct part_writer *part);
bool part_is_at(struct part_writer *part, int directory, const char *name);
// Whether it has a file that has no name anywhere.
bool part_was_removed(struct part_writer *part);
// Whether another has cut or overwritten its file.
bool part_is_damaged(struct part_writer *part);
/*
 * Lets go of the file of an incomplete part. It keeps its tables and names, the entries that it
 * holds, and with `salvage` the stored ones up to any damage. With `end`, the file is left as a
 * finished part.
 */
void part_detach(struct part_writer *part, bool salvage, bool end);
// Carries on in a new file, with a copy of the old one. The arguments are as for part_create.
struct error *part_move(struct part_writer *part, int directory, const char *directory_path,
			const char *name, const struct ownership *ownership);
// Closes the file, and throws away whatever is held or will be written.
void part_abandon(struct part_writer *part);

// These read an open part.

struct error *part_check_header(int fd, const char *path);
// False if there is no whole, undamaged header at the offset.
bool part_read_header(int fd, uint64_t offset, struct chunk_header *ret);
// The contents of the chunk whose header is at the offset. False if they are damaged.
bool part_read_contents(int fd, uint64_t offset, const struct chunk_header *header, ZSTD_DCtx *zstd,
			byte_vec *ret);
// The last header of a part that was closed; false for any other.
bool part_read_end(int fd, struct chunk_header *ret);
// By its lock; where locks fail, by its lack of an end and the process id that ends its name.
bool part_has_writer(int fd, const char *name);
bool process_is_running(pid_t pid);
