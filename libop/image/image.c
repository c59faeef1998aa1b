// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/image.h"

#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/image/elf_file.h"
#include "libop/image/guard.h"

enum { OVERHEAD_BYTES = 1024 };

struct image *image_create(enum image_kind kind, const char *path)
{
	struct image *image = xmalloc(sizeof(*image));
	*image = (struct image){.references = 1,
				.kind = kind,
				.path = xstrdup(path),
				.build_id = xstrdup(""),
				.fd = -1,
				.origin = ORIGIN_SELF};
	return image;
}

struct image *image_ref(struct image *image)
{
	atomic_fetch_add(&image->references, 1);
	return image;
}

static void charge(const struct image *image, int sign)
{
	// Its module has a copy of the path.
	uint64_t bytes =
		OVERHEAD_BYTES + 2 * strlen(image->path) + (image->is_copy ? image->size : 0);
	account_hold(image->holder, sign * (int64_t)bytes,
		     sign * ((image->fd >= 0) + (image->origin.root >= 0)));
}

void image_charge(struct image *image, struct account *holder)
{
	image->holder = holder;
	charge(image, 1);
}

void image_unref(struct image *image)
{
	if (!image || atomic_fetch_sub(&image->references, 1) > 1)
		return;
	charge(image, -1);
	close_indirect(&image->fd);
	close_indirect(&image->origin.root);
	vec_free(&image->segments);
	free(image->path);
	free(image->build_id);
	free(image->problem);
	free(image);
}

// Recordings pad a short build ID with zeros, and cut a long one at 20 bytes.
static bool same_build(const char *wanted, const char *found)
{
	size_t length = MIN(strlen(found), 40);
	return length && strncmp(wanted, found, length) == 0 &&
	       !wanted[length + strspn(wanted + length, "0")];
}

static struct elf_file *open_guarded(struct guard *guard, int fd)
{
	GUARD_OR_RETURN(guard, NULL);
	return elf_file_open(fd, false);
}

bool image_adopt(struct image *image, int fd)
{
	struct guard guard = HEADERS_GUARD;
	struct elf_file *file = open_guarded(&guard, fd);
	if (guard.failure && !file && !image->problem) {
		image->problem = xstrdup(parse_failure_cause(guard.failure));
		image->is_malformed = true;
	}
	struct stat status;
	bool fits = file && fstat(fd, &status) == 0 &&
		    (!*image->build_id || same_build(image->build_id, file->build_id));
	if (fits) {
		image->fd = fd;
		image->size = status.st_size;
		image->mtime_ns = timespec_ns(status.st_mtim);
		image->inode = status.st_ino;
		image->owner = status.st_uid;
		free(image->build_id);
		image->build_id = take(file->build_id);
		vec_each (segment, &file->segments) {
			if (segment->p_type != PT_LOAD)
				continue;
			if (!image->load_end)
				image->load_start = segment->p_vaddr;
			image->load_end = segment->p_vaddr + segment->p_memsz;
			if (segment->p_flags & PF_X)
				vec_push(&image->segments,
					 {segment->p_offset, segment->p_filesz, segment->p_vaddr});
		}
	} else {
		close_indirect(&fd);
	}
	elf_file_close(file);
	return fits;
}

bool image_changed(const struct image *image)
{
	struct stat status;
	return image->fd >= 0 &&
	       (fstat(image->fd, &status) < 0 || (uint64_t)status.st_size != image->size ||
		timespec_ns(status.st_mtim) != image->mtime_ns);
}

uint64_t image_bias(const struct image *image, uint64_t start, uint64_t size, uint64_t offset)
{
	if (image->kind != IMAGE_FILE)
		return 0;
	/*
	 * lld and mold let segments share a page of the file, so the offset alone does not say
	 * which one is mapped: take the executable segment that has most bytes in the mapping.
	 */
	uint64_t bias = start - offset, most = 0;
	vec_each (segment, &image->segments) {
		uint64_t low = MAX(offset, segment->offset),
			 high = MIN(offset + size, segment->offset + segment->size);
		if (high > low && high - low > most) {
			most = high - low;
			bias = start - offset + segment->offset - segment->address;
		}
	}
	return bias;
}
