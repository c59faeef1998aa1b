// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/heap.h"

enum { LARGE = 1024, LEAST_ALIGNMENT = 8 };

struct heap *heap_create(void)
{
	struct heap *heap = xcalloc(1, sizeof(*heap));
	heap->references = 1;
	return heap;
}

void heap_unref(struct heap *heap)
{
	if (!heap || --heap->references)
		return;
	map_free(&heap->blocks);
	map_free(&heap->huge);
	map_free(&heap->large);
	free(heap);
}

static struct heap_block unpack(const struct heap *heap, uint64_t start, uint64_t packed)
{
	uint32_t size = (uint32_t)packed;
	return (struct heap_block){start, size == UINT32_MAX ? map_get(&heap->huge, start) : size,
				   packed >> 32};
}

void heap_unshare(struct heap **heap)
{
	const struct heap *shared = *heap;
	if (shared->references == 1)
		return;
	struct heap *copy = heap_create();
	map_copy(&copy->blocks, &shared->blocks);
	map_copy(&copy->huge, &shared->huge);
	map_copy(&copy->large, &shared->large);
	copy->classes = shared->classes;
	heap_unref(*heap);
	*heap = copy;
}

// Blocks of at least 2^class bytes cannot start within the same aligned 2^class bytes.
static uint64_t large_key(unsigned class, uint64_t address)
{
	return address >> class << 6 | class;
}

static unsigned class_of(uint64_t size)
{
	return 63 - __builtin_clzll(size);
}

static struct heap_block forget(struct heap *heap, uint64_t start, uint64_t packed)
{
	struct heap_block block = unpack(heap, start, packed);
	if (block.size >= LARGE)
		map_remove(&heap->large, large_key(class_of(block.size), start));
	if (block.size >= UINT32_MAX)
		map_remove(&heap->huge, start);
	return block;
}

struct heap_block heap_remove(struct heap *heap, uint64_t start)
{
	return forget(heap, start, map_remove(&heap->blocks, start));
}

struct heap_block heap_add(struct heap *heap, struct heap_block block)
{
	struct heap_block replaced =
		forget(heap, block.start,
		       map_put(&heap->blocks, block.start,
			       map_key(block.site, MIN(block.size, UINT32_MAX))));
	if (block.size >= UINT32_MAX)
		map_put(&heap->huge, block.start, block.size);
	if (block.size >= LARGE && block.start) {
		heap->classes |= UINT64_C(1) << class_of(block.size);
		map_put(&heap->large, large_key(class_of(block.size), block.start), block.start);
	}
	return replaced;
}

struct heap_block heap_block_at(const struct heap *heap, uint64_t start)
{
	return unpack(heap, start, map_get(&heap->blocks, start));
}

struct heap_block heap_find(const struct heap *heap, uint64_t address)
{
	for (uint64_t classes = heap->classes; classes; classes &= classes - 1) {
		unsigned class = __builtin_ctzll(classes);
		for (uint64_t back = 0; back <= 2; back++) {
			uint64_t start =
				map_get(&heap->large, large_key(class, address - (back << class)));
			struct heap_block block =
				unpack(heap, start, start ? map_get(&heap->blocks, start) : 0);
			if (address - start < block.size)
				return block;
		}
	}
	for (uint64_t start = address & -(uint64_t)LEAST_ALIGNMENT;
	     heap->blocks.count && address - start < LARGE; start -= LEAST_ALIGNMENT) {
		struct heap_block block = heap_block_at(heap, start);
		if (block.site)
			return address - start < block.size ? block : (struct heap_block){0};
	}
	return (struct heap_block){0};
}
