// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/kernel_cache.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "libop/base/bytes.h"
#include "libop/base/file.h"
#include "libop/base/intern.h"
#include "libop/base/map.h"
#include "libop/base/sort.h"

struct layout {
	uint64_t checksum; // of all that follows
	uint64_t count;
	uint64_t
		symbols[]; // offset << 32 | position of the name; the last is _etext. Names follow.
};

static int open_own_directory(int parent, const char *name)
{
	mkdirat(parent, name, 0700);
	autoclose int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat status;
	return fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() ? take_fd(&fd) : -1;
}

// Under sudo, HOME may be another user's, whose files are neither to be trusted nor added to.
char *kernel_cache_directory(void)
{
	const char *named = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	struct stat status;
	if (named && *named)
		return concat(named, "/oplens", NULL);
	return home && stat(home, &status) == 0 && status.st_uid == geteuid()
		       ? concat(home, "/.cache/oplens", NULL)
		       : NULL;
}

static int open_cache_directory(void)
{
	autofree char *path = kernel_cache_directory();
	if (!path)
		return -1;
	autofree char *parent = xstrndup(path, lbasename(path) - path);
	autoclose int top = open_own_directory(AT_FDCWD, parent);
	return top < 0 ? -1 : open_own_directory(top, lbasename(path));
}

static bool is_sound(struct kernel_cache *cache)
{
	GUARD_OR_RETURN(&cache->guard, false);
	const struct layout *file = (const void *)cache->bytes;
	return file->checksum == hash_bytes(&file->count, cache->size - sizeof(file->checksum));
}

void kernel_cache_open(struct kernel_cache *cache, const char *build_id)
{
	*cache = (struct kernel_cache){0};
	autofree char *name = concat("kernel-", build_id, NULL);
	autoclose int directory = *build_id ? open_cache_directory() : -1;
	autoclose int fd = directory < 0 ? -1 : openat(directory, name, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
	const struct layout *file = size <= (off_t)sizeof(*file)
					    ? MAP_FAILED
					    : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (file == MAP_FAILED)
		return;
	*cache = (struct kernel_cache){.bytes = (const uint8_t *)file, .size = size};
	if (!is_sound(cache))
		kernel_cache_close(cache);
}

void kernel_cache_close(struct kernel_cache *cache)
{
	if (cache->bytes)
		munmap((void *)cache->bytes, cache->size);
	cache->bytes = NULL;
}

bool kernel_cache_find(struct kernel_cache *cache, uint64_t text, uint64_t address,
		       struct symbol *ret)
{
	GUARD_OR_RETURN(&cache->guard, false);
	const struct layout *file = (const void *)cache->bytes;
	if (!file || address - text > UINT32_MAX)
		return false;
	size_t next = count_up_to(file->symbols, file->count, sizeof(uint64_t),
				  map_key(address - text, UINT32_MAX));
	if (!next || next == file->count)
		return false;
	uint64_t found = file->symbols[next - 1];
	const char *name = (const char *)(file->symbols + file->count) + (uint32_t)found;
	*(char *)mempcpy(cache->name, name, strnlen(name, sizeof(cache->name) - 1)) = 0;
	*ret = (struct symbol){.start = text + (found >> 32), .name = cache->name};
	return true;
}

void kernel_cache_store(const char *build_id, uint64_t text, const symtab *symbols)
{
	autoclose int directory = *build_id && text ? open_cache_directory() : -1;
	if (directory < 0)
		return;
	autovec byte_vec file = {0}, names = {0};
	bytes_put(&file, &(struct layout){0}, sizeof(struct layout));
	bool ended = false;
	for (size_t i = vec_count_up_to(symbols, text - 1); i < symbols->count && !ended; i++) {
		const struct symbol *symbol = &symbols->at[i];
		bytes_put(&file, &(uint64_t){map_key(symbol->start - text, names.count)},
			  sizeof(uint64_t));
		bytes_put(&names, symbol->name, strlen(symbol->name) + 1);
		ended = equal(symbol->name, "_etext");
	}
	uint64_t count = (file.count - sizeof(struct layout)) / sizeof(uint64_t);
	bytes_put(&file, names.at, names.count);
	struct layout *head = (void *)file.at;
	head->count = count;
	head->checksum = hash_bytes(&head->count, file.count - sizeof(head->checksum));

	autofree char *name = concat("kernel-", build_id, NULL),
		      *unfinished = format_text("%s.%d", name, gettid());
	autoclose int fd =
		ended ? openat(directory, unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
		      : -1;
	if (fd >= 0 && (!file_write_at(fd, file.at, file.count, 0) ||
			renameat(directory, unfinished, directory, name) < 0))
		unlinkat(directory, unfinished, 0);
}
