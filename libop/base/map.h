// SPDX-License-Identifier: GPL-2.0-or-later
/* A hash map from 64-bit keys to non-zero values, numbers or pointers. A zeroed map is empty. */
#pragma once

#include "libop/base/alloc.h"

struct map_slot {
	uint64_t key;
	union {
		uint64_t value; // 0 in a free slot
		void *pointer;
	};
};

struct map {
	struct map_slot *slots;
	size_t count, capacity;
};

static inline size_t map_home(const struct map *map, uint64_t key)
{
	return ((key ^ key >> 29) * 0x9e3779b97f4a7c15 >> 32) & (map->capacity - 1);
}

// The key's slot, or the free one where it belongs. The map must have slots.
static inline struct map_slot *map_probe(const struct map *map, uint64_t key)
{
	size_t index = map_home(map, key);
	while (map->slots[index].value && map->slots[index].key != key)
		index = (index + 1) & (map->capacity - 1);
	return &map->slots[index];
}

// 0 if the key is absent.
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->count ? map_probe(map, key)->value : 0;
}

static inline void *map_get_pointer(const struct map *map, uint64_t key)
{
	return map->count ? map_probe(map, key)->pointer : NULL;
}

// Returns the value that the key had, or 0; as does map_remove.
uint64_t map_put(struct map *map, uint64_t key, uint64_t value);

static inline void map_put_pointer(struct map *map, uint64_t key, void *pointer)
{
	map_put(map, key, (uintptr_t)pointer);
}

// Starts to fetch the key's slot into the cache.
static inline void map_prefetch(const struct map *map, uint64_t key)
{
	if (map->count)
		__builtin_prefetch(&map->slots[map_home(map, key)]);
}

// Adds a number other than 0 to the key's value.
static inline void map_add(struct map *map, uint64_t key, uint64_t number)
{
	struct map_slot *slot = map->count ? map_probe(map, key) : NULL;
	if (slot && slot->value)
		slot->value += number;
	else
		map_put(map, key, number);
}

uint64_t map_remove(struct map *map, uint64_t key);
// Into an empty map.
void map_copy(struct map *to, const struct map *from);
// The used slot after `slot` (NULL to begin), or NULL. The map must not change meanwhile.
struct map_slot *map_next(const struct map *map, struct map_slot *slot);
void map_free(struct map *map);

static inline uint64_t map_key(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}
