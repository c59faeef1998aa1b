// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libop/base/file.h"
#include "libop/profile/job.h"

struct entry_chunk {
	uint64_t offset;
	struct chunk_header header;
};

struct reader_part {
	char *path;
	int fd; // kept, since a daemon may compact or delete the file meanwhile; -1 if too many are
	struct translation translation;
	VEC(struct entry_chunk) chunks;
};

void reader_init(struct reader *reader, struct time_range times)
{
	*reader = (struct reader){.times = times, .zstd = ZSTD_createDCtx()};
	profile_init(&reader->profile);
}

void reader_deinit(struct reader *reader)
{
	vec_each (item, &reader->parts) {
		struct reader_part *part = *item;
		close_indirect(&part->fd);
		translation_free(&part->translation);
		vec_free(&part->chunks);
		free(part->path);
		free(part);
	}
	vec_free(&reader->parts);
	strings_free(&reader->damage);
	map_free(&reader->builds);
	free(reader->unfinished);
	ZSTD_freeDCtx(reader->zstd);
	profile_deinit(&reader->profile);
}

static void note_damage(struct reader *reader, const struct reader_part *part, uint64_t offset,
			const char *loss)
{
	autofree char *text =
		format_text("%s is damaged at byte %" PRIu64 "; %s.", part->path, offset, loss);
	if (!strings_contain(&reader->damage, text))
		vec_push(&reader->damage, take(text));
}

static void note_unfinished(struct reader *reader, const char *path)
{
	if (!reader->unfinished)
		reader->unfinished = xstrdup(lbasename(path));
}

static bool decode_chunk(struct reader *reader, struct reader_part *part,
			 const struct entry_chunk *chunk, entry_vec *entries)
{
	autovec byte_vec contents = {0};
	return part_read_contents(part->fd, chunk->offset, &chunk->header, reader->zstd,
				  &contents) &&
	       codec_decode(cursor_over(contents.at, contents.count), &part->translation,
			    &reader->profile, entries);
}

static bool decode_names(struct reader *reader, struct reader_part *part,
			 const struct entry_chunk *chunk, id_vec *name_strings)
{
	id_vec *strings = &part->translation.ids[TABLE_STRING], table_strings = *strings;
	*strings = *name_strings;
	bool valid = decode_chunk(reader, part, chunk, NULL);
	*name_strings = *strings;
	*strings = table_strings;
	return valid;
}

static void load_part(struct reader *reader, struct reader_part *part)
{
	// In this order: a writer that is gone by now has written all that it will.
	bool growing = part_has_writer(part->fd, part->path), names_valid = true;
	uint64_t size = MAX(lseek(part->fd, 0, SEEK_END), 0);
	autovec id_vec name_strings = {0};
	struct entry_chunk chunk = {.offset = PART_HEADER_SIZE};
	for (uint64_t next; chunk.offset + sizeof(chunk.header) <= size; chunk.offset = next) {
		bool valid = part_read_header(part->fd, chunk.offset, &chunk.header);
		next = chunk.offset + sizeof(chunk.header) + chunk.header.packed_size;
		if (valid && next > size)
			break;
		if (!valid || (chunk.header.kind == CHUNK_TABLES &&
			       !decode_chunk(reader, part, &chunk, NULL)))
			return note_damage(reader, part, chunk.offset,
					   "what was recorded after that is missing");
		if (chunk.header.kind >= CHUNK_END)
			return;
		if (chunk.header.kind == CHUNK_ENTRIES &&
		    time_ranges_meet(chunk.header.times, reader->times))
			vec_push(&part->chunks, chunk);
		if (chunk.header.kind == CHUNK_NAMES && names_valid) {
			names_valid = decode_names(reader, part, &chunk, &name_strings);
			if (!names_valid)
				note_damage(reader, part, chunk.offset, "some names are missing");
		}
	}
	if (!growing)
		note_unfinished(reader, part->path);
}

struct error *reader_add_part(struct reader *reader, const char *path)
{
	autoclose int fd = file_open_regular(-1, path);
	if (fd < 0 && errno == EACCES)
		return error_append(
			error_os(errno, "open %s", path),
			"; profiles that show the kernel or other users are for their owner alone");
	if (fd < 0)
		return errno == ENOENT ? NULL : error_os(errno, "open %s", path);
	// A writer may have been killed before it wrote anything.
	if (lseek(fd, 0, SEEK_END) == 0) {
		if (!part_has_writer(fd, path))
			note_unfinished(reader, path);
		return NULL;
	}
	TRY(part_check_header(fd, path));
	struct chunk_header end;
	bool selective = reader->times.first_us || reader->times.last_us != UINT64_MAX;
	if (selective && part_read_end(fd, &end) && !time_ranges_meet(end.times, reader->times))
		return NULL;
	struct reader_part *part = xcalloc(1, sizeof(*part));
	part->path = xstrdup(path);
	part->fd = take_fd(&fd);
	part->translation.builds =
		starts_with(lbasename(path), RANK_PREFIX) ? &reader->builds : NULL;
	struct stat status = {0};
	reader->is_private |= fstat(part->fd, &status) < 0 || !(status.st_mode & S_IROTH);
	reader->owner = reader->owner ?: status.st_uid;
	vec_push(&reader->parts, part);
	load_part(reader, part);
	if (part->fd > getdtablesize() / 2)
		close(take_fd(&part->fd));
	return NULL;
}

struct error *reader_add_session(struct reader *reader, const char *directory)
{
	autostrings string_vec names = {0};
	if (!file_list(&names, "%s", directory))
		return error_os(errno, "read the session %s", directory);
	if (strings_contain(&names, "{root}") || strings_contain(&names, "{kern}"))
		return error_new(
			"%s holds OProfile's own sample files, which oplens cannot read; record again with operf",
			directory);
	vec_each (name, &names) {
		autofree char *path = format_text("%s/%s", directory, *name);
		if (ends_with(path, PART_SUFFIX))
			TRY(reader_add_part(reader, path));
	}
	return NULL;
}

const char *reader_part_path(const struct reader *reader, size_t position)
{
	return reader->parts.at[position]->path;
}

void reader_list_losses(const struct reader *reader, string_vec *notes)
{
	vec_each (damage, &reader->damage)
		strings_add(notes, "%s", *damage);
	if (reader->unfinished)
		strings_add(
			notes,
			"The session ends abruptly, first in %s: its writer was killed, or the file is cut short. Its last samples and names are missing.",
			reader->unfinished);
}

static void keep_times(entry_vec *entries, struct time_range times)
{
	size_t kept = 0;
	vec_each (entry, entries)
		if (entry->time_us >= times.first_us && entry->time_us <= times.last_us)
			entries->at[kept++] = *entry;
	entries->count = kept;
}

void reader_scan(struct reader *reader, entries_fn visit, void *context)
{
	autovec entry_vec entries = {0};
	vec_each (part, &reader->parts) {
		bool is_kept = (*part)->fd >= 0;
		if (!is_kept)
			(*part)->fd = file_open_regular(-1, (*part)->path);
		vec_each (chunk, &(*part)->chunks) {
			if (!decode_chunk(reader, *part, chunk, &entries)) {
				note_damage(reader, *part, chunk->offset,
					    "the samples stored there are missing");
				continue;
			}
			if (chunk->header.times.first_us < reader->times.first_us ||
			    chunk->header.times.last_us > reader->times.last_us)
				keep_times(&entries, reader->times);
			visit(context, entries.at, entries.count);
		}
		if (!is_kept && (*part)->fd >= 0)
			close(take_fd(&(*part)->fd));
	}
}
