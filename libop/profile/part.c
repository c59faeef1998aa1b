// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/part.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/file.h"

enum { TABLES_EXTRA_LEVELS = 2 }; // names repay more effort, and there are fewer of them

static const char magic[8] = "oplens\r\n";

static struct error *write_failure(const struct part_writer *part)
{
	int cause = errno;
	struct error *error = error_os(cause, "write %s", part->path);
	if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)
		error_append(error,
			     "; free some space, or choose another place with --session-dir");
	return error;
}

struct error *part_create(int directory, const char *directory_path, const char *name,
			  const struct ownership *ownership, int level, struct part_writer **ret)
{
	struct part_writer *part = xmalloc(sizeof(*part));
	*part = (struct part_writer){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.path = format_text("%s/%s", directory_path, name),
		.fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			     ownership->private ? 0600 : 0666),
		.level = level,
		.size = PART_HEADER_SIZE,
		.times = {UINT64_MAX, 0},
		.zstd = ZSTD_createCCtx(),
	};
	uint8_t header[PART_HEADER_SIZE] = {[sizeof(magic)] = PART_VERSION};
	memcpy(header, magic, sizeof(magic));
	// The lock only tells readers that more is to come, so a file system may do without it.
	fcntl(part->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
	if (part->fd < 0 || !file_write_at(part->fd, header, sizeof(header), 0) ||
	    (ownership->uid != (uid_t)-1 && fchown(part->fd, ownership->uid, ownership->gid) < 0)) {
		struct error *error = write_failure(part);
		if (part->fd >= 0)
			unlinkat(directory, name, 0);
		part_destroy(part);
		return error;
	}
	*ret = part;
	return NULL;
}

void part_destroy(struct part_writer *part)
{
	if (!part)
		return;
	close_indirect(&part->fd);
	ZSTD_freeCCtx(part->zstd);
	free(part->path);
	free(part);
}

static uint32_t header_checksum(struct chunk_header header)
{
	header.checksum = 0;
	return (uint32_t)hash_bytes(&header, sizeof(header));
}

static struct error *append_locked(struct part_writer *part, struct chunk_header header,
				   const byte_vec *contents)
{
	size_t room = ZSTD_compressBound(contents->count), packed_size = 0;
	autofree char *chunk = xmalloc(sizeof(header) + room);
	if (contents->count)
		packed_size = ZSTD_compressCCtx(
			part->zstd, chunk + sizeof(header), room, contents->at, contents->count,
			header.kind == CHUNK_ENTRIES ? part->level
						     : part->level + TABLES_EXTRA_LEVELS);
	if (ZSTD_isError(packed_size))
		return error_new("compress a chunk of %s: %s", part->path,
				 ZSTD_getErrorName(packed_size));
	header.size = contents->count;
	header.packed_size = packed_size;
	header.packed_checksum = hash_bytes(chunk + sizeof(header), packed_size);
	header.checksum = header_checksum(header);
	memcpy(chunk, &header, sizeof(header));
	if (!file_write_at(part->fd, chunk, sizeof(header) + packed_size, part->size)) {
		struct error *error = write_failure(part);
		if (ftruncate(part->fd, (off_t)part->size) < 0)
			error_append(error, " (the file ends in an unfinished chunk)");
		return error;
	}
	part->size += sizeof(header) + packed_size;
	return NULL;
}

struct error *part_write_chunk(struct part_writer *part, enum chunk_kind kind,
			       struct time_range times, const byte_vec *contents)
{
	if (contents->count > CHUNK_LIMIT)
		return error_new("write %s: a chunk would hold more than 1 GiB", part->path);
	pthread_mutex_lock(&part->lock);
	struct error *error =
		append_locked(part, (struct chunk_header){.kind = kind, .times = times}, contents);
	pthread_mutex_unlock(&part->lock);
	return error;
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
		part->times.first_us = MIN(part->times.first_us, times.first_us);
		part->times.last_us = MAX(part->times.last_us, times.last_us);
		done += count;
	}
	entries->count -= done;
	if (entries->count)
		memmove(entries->at, entries->at + done, entries->count * sizeof(*entries->at));
	return error;
}

uint64_t part_size(struct part_writer *part)
{
	pthread_mutex_lock(&part->lock);
	uint64_t size = part->size;
	pthread_mutex_unlock(&part->lock);
	return size;
}

struct error *part_write_end(struct part_writer *part, enum chunk_kind kind)
{
	return part_write_chunk(part, kind, part->times, &(byte_vec){0});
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
	if (!file_read_at(fd, packed, header->packed_size, offset + sizeof(*header)) ||
	    hash_bytes(packed, header->packed_size) != header->packed_checksum ||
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

bool part_has_writer(int fd)
{
	struct flock lock = {.l_type = F_RDLCK};
	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
