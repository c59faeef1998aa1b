// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/lookups.h"

#include <errno.h>

#include "libop/base/clock.h"

// An image's symbols and DWARF are dropped when nothing new has been sampled in it for this long.
#define IDLE_NS (30 * NS_PER_S)

enum {
	MOST_OPEN = 512,
	WHOLE_MAPS_LIMIT = 32 << 20, // of JIT maps that are kept whole, in bytes of their files
};

struct open_image {
	uint64_t serial, used_ns;
	uint64_t bytes; // that its size allows it, beyond what any image has
	struct debug_search search;
	struct resolver *resolver;
};

static void close_image(struct lookups *lookups, struct open_image *open)
{
	map_remove(&lookups->images, open->serial);
	resolver_destroy(open->resolver);
	free(open);
}

static void close_unused(struct lookups *lookups, uint64_t since_ns)
{
	autovec VEC(struct open_image *) idle = {0};
	struct open_image *oldest = NULL;
	for (struct map_slot *slot = NULL; (slot = map_next(&lookups->images, slot));) {
		struct open_image *open = slot->pointer;
		if (open->used_ns < since_ns)
			vec_push(&idle, open);
		else if (!oldest || open->used_ns < oldest->used_ns)
			oldest = open;
	}
	vec_each (open, &idle)
		close_image(lookups, *open);
	if (oldest && lookups->images.count > MOST_OPEN)
		close_image(lookups, oldest);
}

void lookups_deinit(struct lookups *lookups)
{
	close_unused(lookups, UINT64_MAX);
	map_free(&lookups->images);
}

static struct open_image *open_image(struct lookups *lookups, const struct lookup_request *request,
				     const int fds[LOOKUP_FDS])
{
	struct open_image *open = map_get_pointer(&lookups->images, request->serial);
	if (open && open->search.symbols_only == request->symbols_only)
		return open;
	if (open)
		close_image(lookups, open);
	struct image *image = image_create(request->kind, request->path);
	image->problem = request->has_problem ? xstrdup("") : NULL;
	image->origin.user = request->user;
	if (request->kind == IMAGE_FILE)
		image->fd = fcntl(fds[LOOKUP_FILE], F_DUPFD_CLOEXEC, 0);
	if (request->has_root)
		image->origin.root = fcntl(fds[LOOKUP_ROOT], F_DUPFD_CLOEXEC, 0);
	// Without its root, a container's paths would be taken for ours.
	bool is_lost = request->has_root && image->origin.root < 0;
	open = xmalloc(sizeof(*open));
	*open = (struct open_image){.serial = request->serial, .search = *lookups->search};
	open->search.symbols_only = request->symbols_only || is_lost;
	open->resolver = resolver_create(image, &open->search, lookups->kallsyms);
	image_unref(image);
	map_put_pointer(&lookups->images, request->serial, open);
	return open;
}

struct totals {
	uint64_t bytes, whole_map_bytes;
};

static struct totals sum_others(const struct lookups *lookups, const struct open_image *except)
{
	struct totals totals = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&lookups->images, slot));) {
		const struct open_image *open = slot->pointer;
		const struct jit_map *map = resolver_jit_map(open->resolver);
		if (open == except)
			continue;
		totals.bytes += open->bytes;
		totals.whole_map_bytes += map->is_indexed ? 0 : map->consumed;
	}
	return totals;
}

struct writer {
	byte_vec *bytes;
	struct strtab strings;
	struct map lasting;	// a string that lasts as its resolver does, to its number plus 1
	struct map directories; // the same for a file, to the directory that it was joined to
};

static uint32_t put_string(struct writer *writer, const char *text)
{
	uint32_t known = writer->strings.strings.count, id = strtab_add(&writer->strings, text);
	bytes_put_varint(writer->bytes, id);
	if (text && id == known)
		bytes_put(writer->bytes, text, strlen(text) + 1);
	return id;
}

static void put_position(struct writer *writer, const struct source_position *position)
{
	uint64_t key = (uintptr_t)position->file, directory = (uintptr_t)position->directory + 1;
	if (map_get(&writer->directories, key) == directory) {
		bytes_put_varint(writer->bytes, map_get(&writer->lasting, key) - 1);
	} else {
		autofree char *path = source_path(position);
		map_put(&writer->lasting, key, put_string(writer, path) + 1);
		map_put(&writer->directories, key, directory);
	}
	bytes_put_varint(writer->bytes, position->line);
}

static void put_resolved(struct writer *writer, const struct resolved *resolved)
{
	if (!put_string(writer, resolved->name))
		return;
	bytes_put_varint(writer->bytes, resolved->start);
	bytes_put_varint(writer->bytes, resolved->size);
	put_string(writer, resolved->field);
	bytes_put_varint(writer->bytes, resolved->frames.count);
	for (size_t i = resolved->frames.count; i--;) {
		const struct source_frame *frame = &resolved->frames.at[i];
		// The outermost is known by its symbol.
		put_string(writer, i + 1 < resolved->frames.count ? frame->function : NULL);
		put_position(writer, &frame->declared);
		put_position(writer, &frame->at);
	}
}

static void limit(const struct lookups *lookups, uint64_t ns, uint64_t bytes, bool may_download)
{
	if (lookups->limit)
		lookups->limit((struct parse_limits){ns, bytes}, may_download);
}

// Opens the image's files or reads its map. Returns the limits of each look-up.
static struct parse_limits prepare(const struct lookups *lookups, struct open_image *open,
				   const struct lookup_request *request, int fd)
{
	struct totals others = sum_others(lookups, open);
	limit(lookups, OPENING_LIMITS.ns, OPENING_LIMITS.bytes + open->bytes + others.bytes,
	      open->search.download);
	struct parse_limits limits = resolver_open(open->resolver);
	open->bytes = limits.bytes - OPENING_LIMITS.bytes;
	limits.bytes += others.bytes;
	if (request->kind != IMAGE_ANONYMOUS)
		return limits;
	struct jit_map *map = resolver_jit_map(open->resolver);
	map->whole_limit = MIN(map->whole_limit,
			       WHOLE_MAPS_LIMIT - MIN(WHOLE_MAPS_LIMIT, others.whole_map_bytes));
	limit(lookups, OPENING_LIMITS.ns, limits.bytes, false);
	jit_map_refresh(map, fd, request->is_end,
			&(address_vec){(uint64_t *)request->addresses, request->count, 0});
	return limits;
}

bool lookups_answer(struct lookups *lookups, const struct lookup_request *request,
		    const int fds[LOOKUP_FDS], byte_vec *reply)
{
	struct open_image *open = open_image(lookups, request, fds);
	open->used_ns = monotonic_ns();
	limit(lookups, OPENING_LIMITS.ns, 0, false);
	close_unused(lookups, open->used_ns - MIN(open->used_ns, IDLE_NS));

	autofree char *log = NULL;
	size_t log_size;
	open->search.log = lookups->search->log ? open_memstream(&log, &log_size) : NULL;
	struct parse_limits limits = prepare(lookups, open, request, fds[LOOKUP_FILE]);
	if (open->search.log)
		fclose(take(open->search.log));

	struct writer writer = {.bytes = reply};
	strtab_init(&writer.strings);
	bool fits = true;
	for (uint32_t i = 0; i < request->count && fits; i++) {
		limit(lookups, limits.ns, limits.bytes, false);
		// libelf and libdw take a lack of memory for a lack of information.
		errno = 0;
		put_resolved(&writer,
			     (request->is_data[i] ? resolver_lookup_data : resolver_lookup)(
				     open->resolver, request->addresses[i]));
		fits = errno != ENOMEM && reply->count < REPLY_LIMIT;
	}
	put_string(&writer, resolver_shortfall(open->resolver));
	put_string(&writer, log);
	strtab_deinit(&writer.strings);
	map_free(&writer.lasting);
	map_free(&writer.directories);
	return fits;
}
