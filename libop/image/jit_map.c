// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/jit_map.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"

enum {
	MAP_LIMIT = 1 << 30,
	WHOLE_LIMIT = 8 << 20,
	BLOCK_BYTES = 256 << 10,
	UNUSED_NAMES_LIMIT = 16 << 20,
};

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void jit_map_init(struct jit_map *map)
{
	*map = (struct jit_map){.whole_limit = WHOLE_LIMIT};
	strtab_init(&map->names);
}

void jit_map_deinit(struct jit_map *map)
{
	vec_free(&map->symbols);
	strtab_deinit(&map->names);
	vec_free(&map->blocks);
}

static bool parse_hex(char **text, uint64_t *ret)
{
	char *start = *text + strspn(*text, " \t");
	errno = 0;
	*ret = strtoull(start, text, 16);
	return isxdigit((unsigned char)*start) && !errno && isblank((unsigned char)**text);
}

// Leaves the line at its name.
static bool parse_range(char **line, uint64_t *start, uint64_t *size)
{
	*line += starts_with(*line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	return parse_hex(line, start) && parse_hex(line, size) && *size &&
	       *size <= UINT64_MAX - *start;
}

static const char *keep_name(struct jit_map *map, const char *name)
{
	uint32_t id = strtab_add(&map->names, name);
	map->name_bytes += strlen(name) + sizeof(struct symbol);
	return strtab_get(&map->names, id);
}

static void drop_unused_names(struct jit_map *map)
{
	struct strtab old = map->names;
	strtab_init(&map->names);
	vec_each (symbol, &map->symbols)
		symbol->name = keep_name(map, symbol->name);
	strtab_deinit(&old);
	map->name_bytes = 0;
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
	later.name = keep_name(map, name);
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

static bool covers_any(const address_vec *addresses, uint64_t low, uint64_t high)
{
	size_t count = vec_count_up_to(addresses, high - 1);
	return count && addresses->at[count - 1] >= low;
}

// Without `wanted`, it takes every line.
static void add_lines(struct jit_map *map, char *text, const address_vec *wanted)
{
	uint32_t rank = 0;
	for (char *line; (line = strsep(&text, "\r\n"));) {
		uint64_t start, size;
		if (!parse_range(&line, &start, &size) ||
		    (wanted && !covers_any(wanted, start, start + size)))
			continue;
		const char *name = text_trim(line);
		if (*name)
			vec_push(&map->symbols, {start, size, keep_name(map, name), ++rank, true});
	}
	if (rank)
		drop_replaced(map);
	if (map->name_bytes > UNUSED_NAMES_LIMIT)
		drop_unused_names(map);
}

void jit_map_parse(struct jit_map *map, char *text)
{
	add_lines(map, text, NULL);
}

static void index_lines(struct jit_map *map, char *text, uint64_t offset)
{
	struct jit_block block = {offset, strlen(text), UINT64_MAX, 0};
	for (char *line; (line = strsep(&text, "\r\n"));) {
		uint64_t start, size;
		if (!parse_range(&line, &start, &size))
			continue;
		block.low = MIN(block.low, start);
		block.high = MAX(block.high, start + size);
	}
	if (block.high)
		vec_push(&map->blocks, block);
}

int jit_map_open(const struct image *image)
{
	autofree char *path = format_text("/tmp/perf-%u.map", image->jit_pid);
	autoclose int fd = image->jit_pid ? file_open_for(image->origin, path) : -1;
	struct stat status;
	// Anyone can write to /tmp, and maps outlive their processes.
	bool is_its_own = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == image->owner &&
			  timespec_ns(status.st_mtim) >= image->jit_started_ns;
	return is_its_own ? take_fd(&fd) : -1;
}

static char *read_text(int fd, uint64_t offset, size_t size)
{
	autofree char *text = xmalloc(size + 1);
	if (!file_read_at(fd, text, size, offset))
		return NULL;
	// A file that was truncated under its writer has a hole.
	for (size_t i = 0; i < size; i++)
		text[i] = text[i] ? text[i] : '\n';
	text[size] = 0;
	return take(text);
}

static void read_additions(struct jit_map *map, int fd, uint64_t file_size, bool end)
{
	size_t step = map->is_indexed ? BLOCK_BYTES : WHOLE_LIMIT + 1;
	while (map->consumed < file_size) {
		size_t left = file_size - map->consumed, size = MIN(left, step);
		autofree char *text = read_text(fd, map->consumed, size);
		if (!text)
			return;
		const char *newline = memrchr(text, '\n', size);
		if (newline && (!end || size < left))
			size = newline + 1 - text;
		else if (!end && size < step)
			return;
		text[size] = 0;
		char *lines = map->is_in_line ? strchrnul(text, '\n') : text;
		if (map->is_indexed)
			index_lines(map, lines, map->consumed + (lines - text));
		else
			jit_map_parse(map, lines);
		map->is_in_line = !newline;
		map->consumed += size;
	}
}

static void select_symbols(struct jit_map *map, int fd, const address_vec *wanted)
{
	vec_free(&map->symbols);
	drop_unused_names(map);
	vec_each (block, &map->blocks) {
		autofree char *text = covers_any(wanted, block->low, block->high)
					      ? read_text(fd, block->offset, block->size)
					      : NULL;
		if (text)
			add_lines(map, text, wanted);
	}
}

void jit_map_refresh(struct jit_map *map, int fd, bool end, const address_vec *wanted)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return;
	if (!map->is_indexed && (uint64_t)status.st_size > map->whole_limit) {
		map->is_indexed = true;
		map->consumed = map->is_in_line = 0;
	}
	if (status.st_size > MAP_LIMIT)
		map->shortfall = "its JIT map is larger than 1 GiB, and is read no further";
	else
		read_additions(map, fd, status.st_size, end);
	if (map->is_indexed)
		select_symbols(map, fd, wanted);
}
