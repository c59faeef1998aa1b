// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/part.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"

enum {
	TABLES_EXTRA_LEVELS = 2, // names repay more effort, and there are fewer of them
	HELD_LIMIT = 1 << 30,	 // bytes
};

static const char magic[8] = "oplens\r\n";

static void unlock_indirect(struct part_writer **part)
{
	pthread_mutex_unlock(&(*part)->lock);
}

// Holds the part's lock until the end of the scope.
#define PART_LOCKED(part)                  \
	pthread_mutex_lock(&(part)->lock); \
	cleanup(unlock_indirect) __attribute__((unused)) struct part_writer *locked_ = (part)

struct part_writer *part_begin(const char *path, int level)
{
	struct part_writer *part = xmalloc(sizeof(*part));
	*part = (struct part_writer){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.references = 1,
		.path = xstrdup(path),
		.level = level,
		.file = {.fd = -1, .failure = ENOENT, .is_guarded = true},
		.times = {UINT64_MAX, 0},
	};
	uint8_t header[PART_HEADER_SIZE] = {[sizeof(magic)] = PART_VERSION};
	memcpy(header, magic, sizeof(magic));
	bytes_put(&part->tables, header, sizeof(header));
	bytes_put(&part->file.held, header, sizeof(header));
	return part;
}

struct error *part_create(int directory, const char *directory_path, const char *name,
			  const struct ownership *ownership, int level, struct part_writer **ret)
{
	struct part_writer *part = part_begin(name, level);
	part->file.is_guarded = false;
	struct error *error = part_move(part, directory, directory_path, name, ownership);
	if (!error && (error = part_flush(part)))
		unlinkat(directory, name, 0);
	if (error)
		part_destroy(part);
	else
		*ret = part;
	return error;
}

static unsigned add_references(struct part_writer *part, int change)
{
	PART_LOCKED(part);
	return part->references += change;
}

struct part_writer *part_ref(struct part_writer *part)
{
	add_references(part, 1);
	return part;
}

void part_destroy(struct part_writer *part)
{
	if (!part || add_references(part, -1))
		return;
	spool_trim(&part->file);
	spool_deinit(&part->file);
	vec_free(&part->tables);
	ZSTD_freeCCtx(part->zstd);
	free(part->path);
	free(part);
}

static uint32_t header_checksum(struct chunk_header header)
{
	header.checksum = 0;
	return (uint32_t)hash_bytes(&header, sizeof(header));
}

static void put_chunk(byte_vec *out, struct chunk_header header, const void *packed)
{
	header.packed_checksum = hash_bytes(packed, header.packed_size);
	header.checksum = header_checksum(header);
	bytes_put(out, &header, sizeof(header));
	bytes_put(out, packed, header.packed_size);
}

static bool flush_locked(struct part_writer *part)
{
	if (!spool_flush(&part->file))
		return false;
	if (part->is_ended) {
		spool_trim(&part->file);
		vec_free(&part->tables);
		ZSTD_freeCCtx(take(part->zstd));
	}
	return true;
}

static struct error *append_locked(struct part_writer *part, struct chunk_header header,
				   const byte_vec *contents)
{
	struct spool *file = &part->file;
	if (file->held.count > HELD_LIMIT)
		return spool_error(file->failure, part->path);
	size_t room = ZSTD_compressBound(contents->count), packed_size = 0;
	autofree char *packed = xmalloc(room);
	if (!part->zstd)
		part->zstd = ZSTD_createCCtx();
	if (contents->count)
		packed_size = ZSTD_compressCCtx(
			part->zstd, packed, room, contents->at, contents->count,
			header.kind == CHUNK_ENTRIES ? part->level
						     : part->level + TABLES_EXTRA_LEVELS);
	if (ZSTD_isError(packed_size))
		return error_new("compress a chunk of %s: %s", part->path,
				 ZSTD_getErrorName(packed_size));
	header.size = contents->count;
	header.packed_size = packed_size;
	put_chunk(&file->held, header, packed);
	if (file->is_guarded) {
		if (header.kind < CHUNK_ENTRIES)
			put_chunk(&part->tables, header, packed);
		part->is_ended = header.kind >= CHUNK_END;
		if (!file->failure)
			flush_locked(part);
	} else if (!spool_flush(file)) {
		struct error *error = spool_error(file->failure, part->path);
		file->held.count = 0;
		if (ftruncate(file->fd, (off_t)file->stored) < 0)
			error_append(error, " (the file ends in an unfinished chunk)");
		return error;
	}
	return NULL;
}

struct error *part_write_chunk(struct part_writer *part, enum chunk_kind kind,
			       struct time_range times, const byte_vec *contents)
{
	PART_LOCKED(part);
	if (part->is_abandoned)
		return NULL;
	if (contents->count > CHUNK_LIMIT)
		return error_new("write %s: a chunk would hold more than 1 GiB", part->path);
	TRY(append_locked(part, (struct chunk_header){.kind = kind, .times = times}, contents));
	if (kind == CHUNK_ENTRIES) {
		part->times.first_us = MIN(part->times.first_us, times.first_us);
		part->times.last_us = MAX(part->times.last_us, times.last_us);
	}
	return NULL;
}

struct error *part_write_tables(struct part_writer *part, enum chunk_kind kind,
				const struct profile *profile, struct written *written)
{
	autovec byte_vec contents = {0};
	struct written after = *written;
	if (codec_encode_tables(profile, &after, &contents))
		TRY(part_write_chunk(part, kind, (struct time_range){0}, &contents));
	*written = after;
	return NULL;
}

struct error *part_write_entries(struct part_writer *part, entry_vec *entries)
{
	autovec byte_vec contents = {0};
	struct error *error = NULL;
	size_t done = 0;
	while (done < entries->count) {
		size_t count = MIN(entries->count - done, ENTRIES_IN_CHUNK);
		struct time_range times = {UINT64_MAX, 0};
		for (size_t i = done; i < done + count; i++) {
			times.first_us = MIN(times.first_us, entries->at[i].time_us);
			times.last_us = MAX(times.last_us, entries->at[i].time_us);
		}
		contents.count = 0;
		codec_encode_entries(entries->at + done, count, &contents);
		error = part_write_chunk(part, CHUNK_ENTRIES, times, &contents);
		if (error)
			break;
		done += count;
	}
	entries->count -= done;
	if (entries->count)
		memmove(entries->at, entries->at + done, entries->count * sizeof(*entries->at));
	return error;
}

uint64_t part_size(struct part_writer *part)
{
	PART_LOCKED(part);
	return part->file.stored + part->file.held.count;
}

struct error *part_write_end(struct part_writer *part, enum chunk_kind kind)
{
	return part_write_chunk(part, kind, part->times, &(byte_vec){0});
}

struct error *part_flush(struct part_writer *part)
{
	PART_LOCKED(part);
	return part->is_abandoned || flush_locked(part)
		       ? NULL
		       : spool_error(part->file.failure, part->path);
}

struct error *part_reserve(struct part_writer *part, uint64_t bytes)
{
	PART_LOCKED(part);
	int failure = spool_reserve(&part->file, bytes);
	return failure ? spool_error(failure, part->path) : NULL;
}

bool part_is_complete(struct part_writer *part)
{
	PART_LOCKED(part);
	return part->is_ended && !part->file.held.count;
}

bool part_is_abandoned(struct part_writer *part)
{
	PART_LOCKED(part);
	return part->is_abandoned;
}

bool part_has_file(struct part_writer *part)
{
	PART_LOCKED(part);
	return part->file.fd >= 0;
}

bool part_is_at(struct part_writer *part, int directory, const char *name)
{
	PART_LOCKED(part);
	return file_is_at(part->file.fd, directory, name, AT_SYMLINK_NOFOLLOW);
}

bool part_was_removed(struct part_writer *part)
{
	PART_LOCKED(part);
	struct stat status;
	return part->file.fd >= 0 && (fstat(part->file.fd, &status) < 0 || !status.st_nlink);
}

// Whether the stored bytes begin with our header, and with our first chunk's if that is known.
static bool begins_as_ours(const struct part_writer *part)
{
	uint8_t start[PART_HEADER_SIZE + sizeof(struct chunk_header)];
	size_t size = MIN(sizeof(start), part->file.stored), known = MIN(size, part->tables.count);
	return file_read_at(part->file.fd, start, size, 0) &&
	       (known ? !memcmp(start, part->tables.at, known)
		      : !memcmp(start, magic, MIN(size, sizeof(magic))));
}

static bool read_packed(int fd, uint64_t offset, const struct chunk_header *header, char *packed)
{
	return file_read_at(fd, packed, header->packed_size, offset + sizeof(*header)) &&
	       hash_bytes(packed, header->packed_size) == header->packed_checksum;
}

// Whether the stored chunks are sound. Copies those of entries, up to any damage, unless to NULL.
static bool verify_locked(const struct part_writer *part, byte_vec *entries)
{
	const struct spool *file = &part->file;
	if (!begins_as_ours(part))
		return false;
	struct chunk_header header;
	for (uint64_t at = PART_HEADER_SIZE; at < file->stored;
	     at += sizeof(header) + header.packed_size) {
		if (!part_read_header(file->fd, at, &header))
			return false;
		autofree char *packed = xmalloc(header.packed_size);
		if (!read_packed(file->fd, at, &header, packed))
			return false;
		if (entries && header.kind == CHUNK_ENTRIES)
			put_chunk(entries, header, packed);
	}
	return true;
}

bool part_is_damaged(struct part_writer *part)
{
	PART_LOCKED(part);
	struct spool *file = &part->file;
	if (!spool_was_changed(file))
		return false;
	if (!verify_locked(part, NULL))
		return true;
	// It was only touched, or something was put after its end.
	if (ftruncate(file->fd, (off_t)file->stored) == 0)
		file->reserved = 0;
	spool_accept(file);
	return false;
}

void part_detach(struct part_writer *part, bool salvage, bool end)
{
	PART_LOCKED(part);
	struct spool *file = &part->file;
	if (file->fd < 0)
		return;
	byte_vec again = {0};
	vec_copy(&again, &part->tables);
	if (salvage)
		verify_locked(part, &again);
	struct chunk_header header;
	for (size_t at = file->stored ? 0 : PART_HEADER_SIZE; at < file->held.count;
	     at += sizeof(header) + header.packed_size) {
		memcpy(&header, file->held.at + at, sizeof(header));
		if (header.kind >= CHUNK_ENTRIES)
			bytes_put(&again, file->held.at + at, sizeof(header) + header.packed_size);
	}
	if (end && !file->held.count) {
		put_chunk(&file->held, (struct chunk_header){CHUNK_END, .times = part->times}, "");
		spool_flush(file);
	}
	spool_trim(file);
	spool_deinit(file);
	file->held = again;
}

struct error *part_move(struct part_writer *part, int directory, const char *directory_path,
			const char *name, const struct ownership *ownership)
{
	PART_LOCKED(part);
	autofree char *path = format_text("%s/%s", directory_path, name);
	autoclose int fd = openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
				  ownership->private ? 0600 : 0666);
	if (fd < 0) {
		if (part->file.fd < 0)
			part->file.failure = errno;
		return spool_error(errno, path);
	}
	// The lock tells others that more is to come; part_has_writer can do without it.
	fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
	file_give(fd, ownership->uid, ownership->gid);
	spool_trim(&part->file); // the copy may need that room
	if (!spool_move(&part->file, take_fd(&fd))) {
		unlinkat(directory, name, 0);
		return spool_error(part->file.failure, path);
	}
	free(part->path);
	part->path = take(path);
	return NULL;
}

void part_abandon(struct part_writer *part)
{
	PART_LOCKED(part);
	part->is_abandoned = true;
	spool_deinit(&part->file);
}

struct error *part_check_header(int fd, const char *path)
{
	uint8_t header[PART_HEADER_SIZE];
	if (!file_read_at(fd, header, sizeof(header), 0) ||
	    memcmp(header, magic, sizeof(magic)) != 0)
		return error_new(
			"%s is damaged or is no oplens session file; move it away to read the rest",
			path);
	unsigned version = load_uint(header + sizeof(magic), 4);
	if (version != PART_VERSION)
		return error_new(
			"%s has format version %u, and this oplens reads version %d; use a newer oplens, unless the file is damaged",
			path, version, PART_VERSION);
	return NULL;
}

bool part_read_header(int fd, uint64_t offset, struct chunk_header *ret)
{
	return file_read_at(fd, ret, sizeof(*ret), offset) &&
	       ret->checksum == header_checksum(*ret) && ret->size <= CHUNK_LIMIT &&
	       ret->packed_size <= ZSTD_compressBound(ret->size);
}

bool part_read_contents(int fd, uint64_t offset, const struct chunk_header *header, ZSTD_DCtx *zstd,
			byte_vec *ret)
{
	autofree char *packed = xmalloc(header->packed_size);
	if (!read_packed(fd, offset, header, packed) ||
	    (header->size && ZSTD_getFrameContentSize(packed, header->packed_size) != header->size))
		return false;
	vec_reserve(ret, header->size);
	ret->count = header->size;
	return ZSTD_decompressDCtx(zstd, ret->at, ret->count, packed, header->packed_size) ==
	       ret->count;
}

bool part_read_end(int fd, struct chunk_header *ret)
{
	off_t size = lseek(fd, 0, SEEK_END);
	return size >= (off_t)sizeof(*ret) && part_read_header(fd, size - sizeof(*ret), ret) &&
	       ret->kind >= CHUNK_END;
}

bool process_is_running(pid_t pid)
{
	autofree char *path = format_text("/proc/%d/status", pid),
		      *state = file_read_field(path, "State");
	return state && *state != 'Z';
}

bool part_has_writer(int fd, const char *name)
{
	struct flock lock = {.l_type = F_RDLCK};
	if (fcntl(fd, F_OFD_GETLK, &lock) == 0)
		return lock.l_type != F_UNLCK;
	const char *pid = strrchr(name, '-');
	return pid && process_is_running((pid_t)strtol(pid + 1, NULL, 10)) &&
	       !part_read_end(fd, &(struct chunk_header){0});
}
