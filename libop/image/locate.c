// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/locate.h"

#include <elf.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "libop/base/broker.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/image/elf_file.h"
#include "libop/image/guard.h"
#include "libop/image/proc_maps.h"

enum {
	MEMORY_COPY_LIMIT = 1 << 30,
	CHARGED_COPY_LIMIT = 256 << 20, // where other users wait
	VDSO_LIMIT = 1 << 20,
	MOST_DESCRIPTORS = 4096, // of a process, that are searched
};

struct search {
	struct image *image;
	const struct mapped_file *mapped;
	bool saw_other; // a file was there, but not the one that ran
};

char *image_plain_path(const char *path)
{
	static const char deleted[] = " (deleted)";
	return xstrndup(path, strlen(path) - (ends_with(path, deleted) ? strlen(deleted) : 0));
}

// overlayfs may number its layers in the upper bits, which the record of a mapping lacks.
static bool has_inode(int fd, const struct stat *status, uint64_t inode)
{
	struct statfs system;
	return status->st_ino == inode ||
	       ((uint32_t)status->st_ino == (uint32_t)inode && fstatfs(fd, &system) == 0 &&
		system.f_type == OVERLAYFS_SUPER_MAGIC);
}

// Without a build ID, a file must have the mapping's inode and not have been written since.
static bool is_mapped_inode(int fd, const struct mapped_file *mapped)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return false;
	if (mapped->size_on_disk)
		return (uint64_t)status.st_size == mapped->size_on_disk &&
		       timespec_ns(status.st_mtim) == mapped->mtime_ns;
	if (!has_inode(fd, &status, mapped->inode))
		return false;
	// A new file often gets the inode that the old one gave up.
	long generation = 0;
	if (mapped->generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
	    (uint32_t)generation != (uint32_t)mapped->generation)
		return false;
	uint64_t written_ns = timespec_ns(status.st_mtim);
	bool clock_is_off = written_ns > clock_ns(CLOCK_REALTIME);
	return !mapped->mapped_ns || written_ns <= mapped->mapped_ns || clock_is_off;
}

// Takes the descriptor, and accepts -1.
static bool try_descriptor(struct search *search, int opened)
{
	autoclose int fd = opened;
	if (fd < 0 || search->image->is_malformed)
		return false;
	if ((*search->mapped->build_id || search->mapped->is_checked_later ||
	     is_mapped_inode(fd, search->mapped)) &&
	    image_adopt(search->image, take_fd(&fd)))
		return true;
	search->saw_other = true;
	return false;
}

static bool try_file(struct search *search, struct origin origin, const char *path)
{
	return try_descriptor(search, file_open_for(origin, path));
}

static bool try_process_links(struct search *search)
{
	const struct mapped_file *mapped = search->mapped;
	autostrings string_vec links = {0}, descriptors = {0};
	strings_add(&links, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, mapped->pid, mapped->start,
		    mapped->start + mapped->size);
	strings_add(&links, "/proc/%u/exe", mapped->pid);
	// With O_PATH, a process can hold a file that it may not read.
	if (!broker_is_connected() || mapped->origin.user == USER_SELF)
		file_list(&descriptors, "/proc/%u/fd", mapped->pid);
	for (size_t i = 0; i < MIN(descriptors.count, MOST_DESCRIPTORS); i++)
		strings_add(&links, "/proc/%u/fd/%s", mapped->pid, descriptors.at[i]);
	vec_each (link, &links) {
		char target[PATH_MAX] = "";
		if (readlink(*link, target, sizeof(target) - 1) > 0 &&
		    strstr(target, lbasename(search->image->path)) &&
		    try_file(search, ORIGIN_SELF, *link))
			return true;
	}
	return false;
}

static int open_memory(uint32_t pid)
{
	autofree char *path = format_text("/proc/%u/mem", pid);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static bool copy_memory(int memory, uint64_t start, uint64_t size, int fd, uint64_t offset)
{
	char buffer[1 << 16];
	for (uint64_t done = 0; done < size; done += sizeof(buffer)) {
		size_t step = MIN(sizeof(buffer), size - done);
		if (!file_read_at(memory, buffer, step, start + done) ||
		    !file_write_at(fd, buffer, step, offset + done))
			return false;
	}
	return true;
}

static bool adopt_copy(struct search *search, int fd)
{
	if (!image_adopt(search->image, fd))
		return false;
	search->image->is_copy = true;
	search->image->owner = search->mapped->origin.user;
	return true;
}

// Section headers are not loaded, so a copy of memory must not claim to have them.
static bool drop_section_headers(int fd)
{
	Elf64_Ehdr header;
	if (!file_read_at(fd, &header, sizeof(header), 0) || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	return file_write_at(fd, &header, sizeof(header), 0);
}

// The dynamic linker has added the load address to the addresses in the dynamic segment.
static bool undo_relocation(int fd, uint64_t base)
{
	struct guard guard = HEADERS_GUARD;
	GUARD_OR_RETURN(&guard, false);
	struct elf_file *file = elf_file_open(fd, false);
	const GElf_Phdr *dynamic = file ? elf_file_segment(file, PT_DYNAMIC) : NULL;
	bool done = file;
	Elf64_Dyn entry;
	for (uint64_t at = 0;
	     done && dynamic && file->header.e_type == ET_DYN && at < dynamic->p_filesz;
	     at += sizeof(entry)) {
		done = file_read_at(fd, &entry, sizeof(entry), dynamic->p_offset + at);
		if (!done || entry.d_tag == DT_NULL)
			break;
		entry.d_un.d_ptr -= entry.d_un.d_ptr >= base ? base : 0;
		done = file_write_at(fd, &entry, sizeof(entry), dynamic->p_offset + at);
	}
	elf_file_close(file);
	return done;
}

// A deleted library still has its unwind tables and exported names in the process's memory.
static bool try_process_memory(struct search *search)
{
	const struct mapped_file *mapped = search->mapped;
	cleanup(proc_maps_free) proc_maps maps = {0};
	proc_maps_read(mapped->pid, &maps);
	uint64_t inode = 0;
	vec_each (map, &maps)
		if (mapped->start - map->start < map->size &&
		    starts_with(map->path, search->image->path))
			inode = map->inode;
	if (!inode || (mapped->inode && inode != mapped->inode))
		return false;
	autoclose int memory = open_memory(mapped->pid);
	autovec VEC(const struct proc_map *) pieces = {0};
	uint64_t base = UINT64_MAX, total = 0, end = 0;
	bool is_elf = false;
	vec_each (map, &maps) {
		if (map->inode != inode || !map->readable ||
		    !starts_with(map->path, search->image->path))
			continue;
		char magic[SELFMAG];
		if (!map->offset && !is_elf)
			is_elf = file_read_at(memory, magic, SELFMAG, map->start) &&
				 memcmp(magic, ELFMAG, SELFMAG) == 0;
		base = MIN(base, map->start);
		total += map->size;
		end = MAX(end, MIN(map->offset, INT64_MAX) + map->size);
		vec_push(&pieces, map);
	}
	if (!is_elf)
		return false;
	if (MAX(total, end) > (mapped->account
				       ? MIN(account_room(mapped->account), CHARGED_COPY_LIMIT)
				       : MEMORY_COPY_LIMIT)) {
		if (!search->image->problem)
			search->image->problem =
				xstrdup("it is deleted, and too large to copy from memory");
		return false;
	}
	autoclose int fd = file_from_memory(NULL, 0);
	vec_each (map, &pieces)
		copy_memory(memory, (*map)->start, (*map)->size, fd, (*map)->offset);
	return drop_section_headers(fd) && undo_relocation(fd, base) &&
	       adopt_copy(search, take_fd(&fd));
}

static bool try_vdso(struct search *search)
{
	const struct mapped_file *mapped = search->mapped;
	if (!mapped->pid && !*mapped->build_id)
		return false;
	// Every 64-bit process has the same one as this process; a 32-bit process has another.
	if (mapped->start <= UINT32_MAX) {
		autoclose int fd = file_from_memory(NULL, 0), memory = open_memory(mapped->pid);
		return mapped->size <= VDSO_LIMIT &&
		       copy_memory(memory, mapped->start, mapped->size, fd, 0) &&
		       adopt_copy(search, take_fd(&fd));
	}
	const Elf64_Ehdr *ours = (const void *)getauxval(AT_SYSINFO_EHDR);
	bool found = ours &&
		     image_adopt(search->image,
				 file_from_memory(ours, ours->e_shoff + (size_t)ours->e_shnum *
										ours->e_shentsize));
	search->image->owner = 0; // it is the kernel's
	return found;
}

static bool try_search_paths(struct search *search, const struct search_paths *paths)
{
	const char *path = search->image->path;
	if (paths->root && try_descriptor(search, file_open_under(paths->root, paths->user, path)))
		return true;
	vec_each (directory, &paths->directories)
		if (try_descriptor(search,
				   file_open_under(*directory, paths->user, lbasename(path))) ||
		    try_descriptor(search, file_open_under(*directory, paths->user, path)))
			return true;
	// perf keeps a copy of what it recorded.
	const char *build_id = search->mapped->build_id, *home = getenv("HOME");
	if (search->mapped->pid || !home || strlen(build_id) <= 2)
		return false;
	autofree char *cache = concat(home, "/.debug", NULL),
		      *copy = format_text(".build-id/%.2s/%s/elf", build_id, build_id + 2);
	return try_descriptor(search, file_open_under(cache, paths->user, copy));
}

static void find_file(struct image *image, const struct mapped_file *mapped,
		      const struct search_paths *paths)
{
	const char *path = image->path;
	struct search search = {image, mapped, false};
	if (equal(path, "[vdso]")
		    ? try_vdso(&search)
		    : try_search_paths(&search, paths) || try_file(&search, mapped->origin, path))
		return;
	int cause = equal(path, "[vdso]") ? ENOENT : errno;
	if (mapped->origin.root >= 0 &&
	    try_file(&search, (struct origin){mapped->origin.user, -1}, path))
		return;
	if (mapped->pid && !image->is_malformed &&
	    (try_process_links(&search) || try_process_memory(&search)))
		return;
	if (image->problem)
		return;
	if (!*mapped->build_id && !mapped->inode && !mapped->size_on_disk &&
	    !mapped->is_checked_later)
		image->problem = xstrdup("the recording does not say which build it was");
	else
		image->problem =
			xstrdup(search.saw_other ? "the file at that path is not the one that ran"
						 : strerror(cause));
}

/*
 * A process may have ended, or gained root's rights by an exec, before we ask who it is. So unless
 * it is another user's, its file's owner answers for the paths that the file names.
 */
static uid_t answering_user(const struct image *image, uid_t of_process)
{
	return of_process == USER_SELF || of_process == USER_UNKNOWN ? image->owner : of_process;
}

struct image *image_locate(const struct mapped_file *mapped, const struct search_paths *paths)
{
	autofree char *path = image_plain_path(mapped->path);
	struct image *image = image_create(IMAGE_FILE, path);
	free(image->build_id);
	image->build_id = xstrdup(mapped->build_id);
	find_file(image, mapped, paths);
	image->origin.user = answering_user(image, mapped->origin.user);
	if (mapped->origin.root >= 0)
		image->origin.root = fcntl(mapped->origin.root, F_DUPFD_CLOEXEC, 0);
	return image;
}
