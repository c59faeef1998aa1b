// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/data_map.h"

enum { LARGE_BLOCK = 1 << 16, MIXED_LIMIT = 1 << 16 };

// A page's cells are told from an object by being shifted above 32 bits.
static uint32_t *cells_of(uint64_t page)
{
	return page >> 32 ? (uint32_t *)(page >> 16) : NULL;
}

static uint32_t *new_cells(struct data_map *map, uint64_t page)
{
	uint32_t *cells = xmalloc(CELLS_IN_PAGE * sizeof(*cells));
	map_put(&map->pages, page, (uintptr_t)cells << 16);
	return cells;
}

void data_map_init(struct data_map *map, struct code_map *code)
{
	*map = (struct data_map){.code = code, .heap = heap_create()};
	intern_init(&map->objects, sizeof(struct data_object), sizeof(struct data_object));
	data_map_object(map, OPLENS_UNKNOWN, MIXED_OBJECTS);
	data_map_object(map, OPLENS_UNKNOWN, NO_OBJECT);
}

void data_map_copy(struct data_map *to, const struct data_map *from, struct code_map *code)
{
	data_map_init(to, code);
	for (uint32_t id = NO_OBJECT + 1; id < from->objects.count; id++)
		intern_add(&to->objects, data_object(from, id));
	heap_unref(to->heap);
	to->heap = from->heap;
	to->heap->references++;
	heap_unshare(&to->heap);
	vec_copy(&to->large_blocks, &from->large_blocks);
	vec_copy(&to->stacks, &from->stacks);
	vec_copy(&to->others, &from->others);
	for (struct map_slot *slot = NULL; (slot = map_next(&from->pages, slot));)
		if (cells_of(slot->value))
			memcpy(new_cells(to, slot->key), cells_of(slot->value),
			       CELLS_IN_PAGE * sizeof(uint32_t));
}

void data_map_deinit(struct data_map *map)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&map->pages, slot));)
		free(cells_of(slot->value));
	map_free(&map->pages);
	map_free(&map->mixed);
	intern_deinit(&map->objects);
	heap_unref(map->heap);
	space_clear(&map->large_blocks);
	space_clear(&map->stacks);
	space_clear(&map->others);
}

oplens_object data_map_object(struct data_map *map, enum oplens_kind kind, uint32_t id)
{
	return intern_add(&map->objects, &(struct data_object){.kind = kind, .id = id});
}

// Sets the cells of one page that meet a range; with `gaps`, only those that are not set.
static void paint_page(struct data_map *map, uint64_t page, uint64_t start, uint64_t end,
		       oplens_object object, bool gaps)
{
	uint64_t base = page << PAGE_BITS, was = map_get(&map->pages, page);
	size_t first = start > base ? (start - base) / 8 : 0,
	       last = (MIN(end - base, PAGE_BYTES) - 1) / 8;
	uint32_t *cells = cells_of(was);
	if (!cells || last - first == CELLS_IN_PAGE - 1)
		map->recent[page % RECENT_PAGES].tag = 0;
	if (!first && last == CELLS_IN_PAGE - 1 && !(gaps && cells)) {
		free(cells);
		if (object)
			map_put(&map->pages, page, object);
		else
			map_remove(&map->pages, page);
		return;
	}
	if (!cells) {
		cells = new_cells(map, page);
		for (size_t i = 0; i < CELLS_IN_PAGE; i++)
			cells[i] = was;
	}
	for (size_t i = first; i <= last; i++)
		cells[i] = gaps && cells[i] ? cells[i] : object;
}

static void paint(struct data_map *map, struct heap_block block, oplens_object object)
{
	uint64_t end = block.start + block.size;
	for (uint64_t page = block.start >> PAGE_BITS;
	     end > block.start && page <= (end - 1) >> PAGE_BITS; page++)
		paint_page(map, page, block.start, end, object, false);
}

static void forget(struct data_map *map, uint64_t start, uint64_t size)
{
	autovec page_vec pages = {0};
	pages_in_range(&map->pages, start, size, &pages);
	if (pages.count)
		map_free(&map->mixed);
	vec_each (page, &pages)
		paint_page(map, *page, start, start + MIN(size, UINT64_MAX - start), 0, false);
}

void data_map_set(struct data_map *map, address_space *space, uint64_t start, uint64_t size,
		  oplens_object object)
{
	space_map(space, (struct mapping){.start = start, .end = start + size, .bias = object});
	forget(map, start, size);
}

// The low end is a guess, which may take in what lies below.
void data_map_add_stack(struct data_map *map, uint64_t low, uint64_t high, uint32_t tid)
{
	const struct mapping *region = space_find(&map->others, high - PAGE_BYTES);
	if (high <= low || heap_find(map->heap, high - PAGE_BYTES).site ||
	    space_find_image(&map->code->space, high - PAGE_BYTES))
		return;
	low = region ? MAX(low, region->start) : low;
	data_map_set(map, &map->stacks, low, high - low, data_map_object(map, OPLENS_STACK, tid));
}

void data_map_notice_code(struct data_map *map, uint64_t address)
{
	const struct mapping *code = space_find(&map->code->space, address);
	if (code)
		forget(map, code->bias + code->module->image->load_start,
		       code->module->image->load_end - code->module->image->load_start);
}

static void unpaint(struct data_map *map, struct heap_block block)
{
	if (block.size >= LARGE_BLOCK)
		data_map_set(map, &map->large_blocks, block.start, block.size, 0);
	else
		paint(map, block, NO_OBJECT);
}

void data_map_allocate(struct data_map *map, struct heap_block block)
{
	unpaint(map, heap_add(map->heap, block));
	if (block.size >= LARGE_BLOCK)
		data_map_set(map, &map->large_blocks, block.start, block.size, block.site);
	else
		paint(map, block, block.site);
}

struct heap_block data_map_free(struct data_map *map, uint64_t start)
{
	struct heap_block block = heap_remove(map->heap, start);
	unpaint(map, block);
	return block;
}

// The object at an address as the bias, and a range around it that is known to have the same.
static struct mapping look_up(struct data_map *map, uint64_t address)
{
	const struct mapping *found = space_find(&map->large_blocks, address);
	if (found)
		return (struct mapping){found->start & -8, roundup(found->end, 8), found->bias,
					NULL};
	const struct mapping *code = space_find_image(&map->code->space, address);
	if (code) {
		struct symbol variable =
			code_variable(map->code->trace, code->module, address - code->bias);
		uint64_t start = variable.size ? variable.start + code->bias : address;
		return (struct mapping){
			start, start + MAX(variable.size, 1),
			intern_add(&map->objects,
				   &(struct data_object){code->module, variable.start,
							 OPLENS_STATIC, 0}),
			NULL};
	}
	found = space_find(&map->stacks, address);
	if (found)
		return *found;
	found = space_find(&map->others, address);
	return (struct mapping){address & -8, (address & -8) + 8, found ? found->bias : NO_OBJECT,
				NULL};
}

// A page at once, if nothing else can lie in it.
static void widen(struct data_map *map, uint64_t address, struct mapping *range)
{
	uint64_t first = address & -(uint64_t)PAGE_BYTES, last = first + PAGE_BYTES - 1;
	const struct mapping *other = space_find(&map->others, address);
	if (other && other->bias == range->bias && look_up(map, first).bias == range->bias &&
	    look_up(map, last).bias == range->bias)
		*range = *other;
}

oplens_object data_map_resolve(struct data_map *map, uint64_t address)
{
	uint64_t page = address >> PAGE_BITS, value = map_get(&map->pages, page);
	struct recent_page *recent = &map->recent[page % RECENT_PAGES];
	*recent = (struct recent_page){page + 1, cells_of(value) ? cells_of(value) : &recent->whole,
				       cells_of(value) ? CELLS_IN_PAGE - 1 : 0, value};
	oplens_object known = recent->cells[address / 8 & recent->mask];
	if (known == MIXED_OBJECTS)
		known = map_get(&map->mixed, address);
	if (known)
		return known;
	struct mapping range = look_up(map, address);
	oplens_object object = range.bias;
	uint64_t cell = address & -8;
	if (cell + 8 < cell)
		return object;
	widen(map, address, &range);
	if (range.start > cell || range.end < cell + 8) {
		range = (struct mapping){cell, cell + 8, object, NULL};
		for (size_t i = 0; i < 8; i++)
			if (look_up(map, cell + i).bias != object)
				range.bias = MIXED_OBJECTS;
	}
	if (map->mixed.count > MIXED_LIMIT)
		map_free(&map->mixed);
	if (range.bias == MIXED_OBJECTS)
		map_put(&map->mixed, address, object);
	paint_page(map, address >> PAGE_BITS, roundup(range.start, 8), range.end & -8, range.bias,
		   true);
	return object;
}
