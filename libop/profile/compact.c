// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/compact.h"

#include <errno.h>
#include <fcntl.h>

#include "libop/base/units.h"
#include "libop/profile/reader.h"

#define UNFINISHED ".compacting"

enum { COMPRESSION_LEVEL = 9, ENTRIES_TO_JOIN = 1 << 16 };

struct joined {
	struct entry key; // without its amounts
	uint64_t count, weight;
};

struct compaction {
	struct part_writer *part;
	uint64_t resolution_us;
	struct intern joined;
	struct error *failure;
};

static void write_joined(struct compaction *compaction)
{
	autovec entry_vec entries = {0};
	for (uint32_t id = 1; id < compaction->joined.count; id++) {
		struct joined *row = intern_row(&compaction->joined, id);
		row->key.count = row->count;
		row->key.weight = row->weight;
		vec_push(&entries, row->key);
	}
	if (!compaction->failure)
		compaction->failure = part_write_entries(compaction->part, &entries);
	intern_deinit(&compaction->joined);
	intern_init(&compaction->joined, sizeof(struct joined), sizeof(struct entry));
}

static void join_entries(void *context, const struct entry *entries, size_t count)
{
	struct compaction *compaction = context;
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		struct entry key = *entry;
		key.count = key.weight = 0;
		// The order of memory accesses is what shows that a line is contended.
		if (!key.access.bits)
			key.time_us -= key.time_us % compaction->resolution_us;
		struct joined *row =
			intern_row(&compaction->joined, intern_add(&compaction->joined, &key));
		row->count += entry->count;
		row->weight += entry->weight;
	}
	if (compaction->joined.count > ENTRIES_TO_JOIN)
		write_joined(compaction);
}

static struct error *rewrite(struct reader *reader, struct part_writer *part,
			     uint64_t resolution_us)
{
	struct written written = {0};
	struct compaction compaction = {.part = part, .resolution_us = resolution_us};
	TRY(part_write_tables(part, CHUNK_TABLES, &reader->profile, &written));
	intern_init(&compaction.joined, sizeof(struct joined), sizeof(struct entry));
	reader_scan(reader, join_entries, &compaction);
	write_joined(&compaction);
	intern_deinit(&compaction.joined);
	TRY(compaction.failure);
	if (reader->damage.count)
		return error_new("%s", reader->damage.at[0]);
	if (reader->unfinished && part->times.last_us) {
		autofree char *when = format_moment(part->times.last_us);
		autofree char *note = format_text(
			"The profiler was killed after %s; its last samples and names are missing.",
			when);
		profile_add_fact(&reader->profile, FACT_NOTE, note);
		TRY(part_write_tables(part, CHUNK_TABLES, &reader->profile, &written));
	}
	TRY(part_write_end(part, resolution_us > 1 ? CHUNK_COMPACT_END : CHUNK_END));
	return fsync(part->file.fd) < 0 ? error_os(errno, "write %s", part->path) : NULL;
}

struct error *part_compact(int directory, const char *name, const struct ownership *ownership,
			   uint64_t resolution_us)
{
	autofree char *place = format_text("/proc/self/fd/%d", directory),
		      *path = concat(place, "/", name, NULL);
	cleanup(reader_deinit) struct reader reader;
	reader_init(&reader, ALL_TIME);
	TRY(reader_add_part(&reader, path));
	struct part_writer *part;
	unlinkat(directory, UNFINISHED, 0);
	TRY(part_create(directory, place, UNFINISHED, ownership, COMPRESSION_LEVEL, &part));
	struct error *error = rewrite(&reader, part, resolution_us);
	// One that was deleted meanwhile is not brought back.
	if (!error && (faccessat(directory, name, F_OK, 0) < 0 ||
		       renameat(directory, UNFINISHED, directory, name) < 0))
		error = error_os(errno, "replace %s", name);
	if (error)
		unlinkat(directory, UNFINISHED, 0);
	part_destroy(part);
	return error;
}
