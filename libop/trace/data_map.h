// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The data object at each address of a process, fast enough to ask at every access. Each page has
 * one object, or one for each 8 bytes. Small heap blocks are painted in as they are allocated, and
 * all else when it is first asked for.
 */
#pragma once

#include "libop/attribute/heap.h"
#include "libop/trace/code.h"
#include "libop/trace/shadow.h"

struct data_object {
	struct module *module; // static
	uint64_t address;      // static: the variable's in its module, or 0 for all unnamed data
	uint32_t kind;	       // enum oplens_kind
	uint32_t id;	       // a context, a thread, or a path among the trace's strings
};

enum { MIXED_OBJECTS = 1, NO_OBJECT, CELLS_IN_PAGE = PAGE_BYTES / 8 };

struct data_map {
	struct code_map *code;
	struct intern objects;
	struct heap *heap;
	// In these a mapping has no module, and its bias is an object.
	address_space large_blocks, stacks, others;
	struct map pages; // to an object, or to the address of its cells
	struct map mixed; // an address in a cell of several objects, to its own
	struct recent_page {
		uint64_t tag; // the page's number plus 1
		const uint32_t *cells;
		uint32_t mask, whole; // with one object, the mask is 0 and the cells are `whole`
	} recent[RECENT_PAGES];
};

void data_map_init(struct data_map *map, struct code_map *code);
void data_map_copy(struct data_map *to, const struct data_map *from, struct code_map *code);
void data_map_deinit(struct data_map *map);

oplens_object data_map_object(struct data_map *map, enum oplens_kind kind, uint32_t id);
void data_map_allocate(struct data_map *map, struct heap_block block);
struct heap_block data_map_free(struct data_map *map, uint64_t start);
// In one of its address spaces; with the object 0 the range is emptied.
void data_map_set(struct data_map *map, address_space *space, uint64_t start, uint64_t size,
		  oplens_object object);
void data_map_add_stack(struct data_map *map, uint64_t low, uint64_t high, uint32_t tid);
// Forgets what is known of the statics around code that has been mapped.
void data_map_notice_code(struct data_map *map, uint64_t address);
oplens_object data_map_resolve(struct data_map *map, uint64_t address);

static inline const struct data_object *data_object(const struct data_map *map, oplens_object id)
{
	return intern_row(&map->objects, id);
}

// NO_OBJECT if there is none.
static inline oplens_object data_map_find(struct data_map *map, uint64_t address)
{
	const struct recent_page *page = &map->recent[(address >> PAGE_BITS) % RECENT_PAGES];
	oplens_object found = __builtin_expect(page->tag == (address >> PAGE_BITS) + 1, 1)
				      ? page->cells[address / 8 & page->mask]
				      : 0;
	return __builtin_expect(found > MIXED_OBJECTS, 1) ? found : data_map_resolve(map, address);
}
