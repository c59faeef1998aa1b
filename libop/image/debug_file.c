// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/debug_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <libdeflate.h>

#include "libop/base/broker.h"
#include "libop/base/bytes.h"
#include "libop/base/file.h"
#include "libop/base/text.h"

enum { HURRIED_CHECKSUM_LIMIT = 256 << 20 };

struct wanted {
	const char *build_id; // if it is empty, the checksum decides
	uint32_t crc;
	string_vec paths;
};

void debug_search_init(struct debug_search *search)
{
	*search = (struct debug_search){0};
	const char *directories = getenv("OPLENS_DEBUG_DIRS"), *servers = getenv("DEBUGINFOD_URLS");
	strings_split(&search->directories, directories ? directories : "", ":");
	strings_add(&search->directories, "/usr/lib/debug");
	search->download = servers && *servers;
}

void debug_search_deinit(struct debug_search *search)
{
	strings_free(&search->directories);
}

static uint32_t file_crc(int fd)
{
	char buffer[1 << 16];
	uint32_t crc = 0;
	ssize_t got;
	for (off_t at = 0; (got = pread(fd, buffer, sizeof(buffer), at)) > 0; at += got)
		crc = libdeflate_crc32(crc, buffer, got);
	return crc;
}

static struct elf_file *open_matching(const struct debug_search *search,
				      const struct wanted *wanted, int fd, const char *path)
{
	struct elf_file *file = elf_file_open(fd, true);
	GElf_Shdr header;
	bool useful =
		file && (elf_file_has_dwarf(file, "info") || elf_file_has_dwarf(file, "str") ||
			 elf_file_section(file, ".symtab", &header));
	if (useful && !*wanted->build_id && search->passed_over &&
	    file->size > HURRIED_CHECKSUM_LIMIT) {
		*search->passed_over = true;
		useful = false;
	}
	bool matches = useful && (*wanted->build_id ? equal(file->build_id, wanted->build_id)
						    : file_crc(fd) == wanted->crc);
	if (search->log) {
		autofree char *shown = text_escape(path, ESCAPE_TERMINAL);
		fprintf(search->log, "debug file %s: %s\n", shown,
			matches ? "used"
			: file	? "does not match"
				: "not found");
	}
	if (matches)
		return file;
	elf_file_close(file);
	return NULL;
}

// The client is loaded on demand, because it brings a TLS stack that would slow every start.
int debug_file_download(const char *build_id, char **path)
{
	if (broker_is_connected()) {
		struct broker_request request = {BROKER_DOWNLOAD, .fds = {-1, -1}};
		struct broker_reply reply;
		int fd = broker_add(&request, build_id, strlen(build_id) + 1)
				 ? broker_ask(&request, &reply)
				 : -1;
		*path = fd < 0 ? NULL : xstrndup(reply.data, reply.size);
		return fd;
	}
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_NODELETE);
	if (!library)
		return -1;
	__typeof__(debuginfod_begin) *begin = dlsym(library, "debuginfod_begin");
	__typeof__(debuginfod_find_debuginfo) *find = dlsym(library, "debuginfod_find_debuginfo");
	__typeof__(debuginfod_end) *end = dlsym(library, "debuginfod_end");
	debuginfod_client *client = begin();
	int fd = client ? find(client, (const unsigned char *)build_id, 0, path) : -1;
	end(client);
	dlclose(library);
	return MAX(fd, -1);
}

static struct elf_file *find_wanted(const struct debug_search *search, const struct image *image,
				    struct wanted *wanted, char **ret_path)
{
	autostrings string_vec paths = {0};
	if (strlen(wanted->build_id) > 2)
		vec_each (directory, &search->directories)
			strings_add(&paths, "%s/.build-id/%.2s/%s.debug", *directory,
				    wanted->build_id, wanted->build_id + 2);
	size_t by_build_id = paths.count;
	vec_each (path, &wanted->paths)
		vec_push(&paths, *path);
	vec_free(&wanted->paths);

	struct elf_file *file = NULL;
	autofree char *found = NULL;
	for (size_t i = 0; i < paths.count && !file; i++) {
		const char *path = paths.at[i];
		file = open_matching(search, wanted, file_open_for(image->origin, path), path);
		// An image chooses its links, so only a build ID may lead beyond its origin's
		// reach.
		bool is_foreign = image->origin.root >= 0 || image->origin.user != USER_SELF;
		if (!file && is_foreign && i < by_build_id)
			file = open_matching(search, wanted, file_open_regular(-1, path), path);
		if (file)
			found = xstrdup(path);
	}
	if (!file && search->download && *wanted->build_id)
		file = open_matching(search, wanted, debug_file_download(wanted->build_id, &found),
				     "from debuginfod");
	if (file && ret_path)
		*ret_path = take(found);
	return file;
}

static char *directory_of(const char *path)
{
	return xstrndup(path, lbasename(path) - path);
}

struct elf_file *debug_file_find(const struct debug_search *search, const struct image *image,
				 const struct elf_file *file, char **path)
{
	struct wanted wanted = {.build_id = file->build_id};
	GElf_Shdr header;
	const char *link =
		elf_file_section(file, ".gnu_debuglink", &header) && header.sh_size <= PATH_MAX
			? dwelf_elf_gnu_debuglink(file->elf, &wanted.crc)
			: NULL;
	if (link) {
		autofree char *beside = directory_of(image->path);
		strings_add(&wanted.paths, "%s.debug/%s", beside, link);
		vec_each (directory, &search->directories)
			strings_add(&wanted.paths, "%s%s%s", *directory, beside, link);
		if (!equal(link, lbasename(image->path)))
			strings_add(&wanted.paths, "%s%s", beside, link);
	}
	return find_wanted(search, image, &wanted, path);
}

struct elf_file *debug_file_find_shared(const struct debug_search *search,
					const struct image *image, const struct elf_file *file,
					const char *path)
{
	Elf_Data *data = elf_file_section_data(file, ".gnu_debugaltlink");
	if (!data)
		return NULL;
	struct cursor cursor = cursor_over(data->d_buf, data->d_size);
	const char *link = cursor_string(&cursor);
	if (!cursor_left(&cursor) || cursor_left(&cursor) > 64)
		return NULL;
	autofree char *build_id = text_from_bytes(cursor.at, cursor_left(&cursor));
	// A relative link starts from the debug file itself, which .build-id only points to.
	autofree char *real = image->origin.root < 0 ? realpath(path, NULL) : NULL;
	autofree char *beside = directory_of(real ? real : path);
	struct wanted wanted = {.build_id = build_id};
	strings_add(&wanted.paths, "%s%s", *link == '/' ? "" : beside, link);
	return find_wanted(search, image, &wanted, NULL);
}
