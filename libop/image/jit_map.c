// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/jit_map.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"

enum { MAP_LIMIT = 1 << 30, READ_STEP = 16 << 20 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void jit_map_init(struct jit_map *map)
{
	*map = (struct jit_map){.fd = -1};
	strtab_init(&map->names);
}

void jit_map_deinit(struct jit_map *map)
{
	vec_free(&map->symbols);
	strtab_deinit(&map->names);
	close_indirect(&map->fd);
}

static bool parse_hex(char **text, uint64_t *ret)
{
	char *start = *text + strspn(*text, " \t");
	errno = 0;
	*ret = strtoull(start, text, 16);
	return isxdigit((unsigned char)*start) && !errno && isblank((unsigned char)**text);
}

#define OR " [or "

static struct symbol replace(struct jit_map *map, const struct symbol *earlier, struct symbol later)
{
	if (equal(earlier->name, later.name) || strstr(later.name, OR))
		return later;
	const char *more = strstr(earlier->name, OR);
	int length = (int)(more ? (size_t)(more - earlier->name) : strlen(earlier->name));
	autofree char *name = format_text("%s" OR "%.*s%s]", later.name, length, earlier->name,
					  more ? ", ..." : "");
	uint32_t id = strtab_add(&map->names, name);
	later.name = strtab_get(&map->names, id);
	return later;
}

// Of two symbols that overlap, the one that was listed later stays. `rank` is the order of listing.
static void drop_replaced(struct jit_map *map)
{
	symtab *symbols = &map->symbols;
	vec_sort_by_key(symbols);
	size_t kept = 0;
	vec_each (symbol, symbols) {
		const struct symbol *last = kept ? &symbols->at[kept - 1] : NULL;
		if (!last || symbol->start - last->start >= last->size)
			symbols->at[kept++] = *symbol;
		else
			symbols->at[kept - 1] = symbol->rank > last->rank
							? replace(map, last, *symbol)
							: replace(map, symbol, *last);
	}
	symbols->count = kept;
	vec_each (symbol, symbols)
		symbol->rank = 0;
}

void jit_map_parse(struct jit_map *map, char *text)
{
	uint32_t rank = 0;
	for (char *line; (line = strsep(&text, "\r\n"));) {
		uint64_t start, size;
		line += starts_with(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
		if (!parse_hex(&line, &start) || !parse_hex(&line, &size) || !size ||
		    size > UINT64_MAX - start)
			continue;
		uint32_t name = strtab_add(&map->names, text_trim(line));
		if (name)
			vec_push(&map->symbols,
				 {start, size, strtab_get(&map->names, name), ++rank, true});
	}
	if (rank)
		drop_replaced(map);
}

static int open_map(const struct image *image)
{
	autofree char *path = format_text("/tmp/perf-%u.map", image->jit_pid);
	autoclose int fd = image->jit_pid ? file_open_for(image->origin, path) : -1;
	struct stat status;
	// Anyone can write to /tmp, and maps outlive their processes.
	bool is_its_own = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == image->owner &&
			  timespec_ns(status.st_mtim) >= image->jit_started_ns;
	return is_its_own ? take_fd(&fd) : -1;
}

void jit_map_refresh(struct jit_map *map, const struct image *image, bool end)
{
	if (map->fd < 0)
		map->fd = open_map(image);
	struct stat status;
	if (map->fd < 0 || fstat(map->fd, &status) < 0)
		return;
	if (status.st_size > MAP_LIMIT) {
		map->shortfall = "its JIT map is larger than 1 GiB, and is read no further";
		return;
	}
	while (map->consumed < (uint64_t)status.st_size) {
		size_t left = status.st_size - map->consumed, size = MIN(left, READ_STEP);
		autofree char *text = xmalloc(size + 1);
		if (!file_read_at(map->fd, text, size, map->consumed))
			return;
		// A file that was truncated under its writer has a hole.
		for (size_t i = 0; i < size; i++)
			text[i] = text[i] ? text[i] : '\n';
		const char *newline = memrchr(text, '\n', size);
		if (newline && (!end || size < left))
			size = newline + 1 - text;
		else if (!end && size < READ_STEP)
			return;
		text[size] = 0;
		jit_map_parse(map, map->is_in_line ? strchrnul(text, '\n') : text);
		map->is_in_line = !newline;
		map->consumed += size;
	}
}
