// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/map.h"

static void map_grow(struct map *map)
{
	struct map old = *map;
	map->capacity = old.capacity ? old.capacity * 2 : 16;
	map->slots = alloc_touched_zeros(map->capacity, sizeof(*map->slots));
	for (struct map_slot *slot = NULL; (slot = map_next(&old, slot));)
		*map_probe(map, slot->key) = *slot;
	free(old.slots);
}

uint64_t map_put(struct map *map, uint64_t key, uint64_t value)
{
	if (map->count * 3 >= map->capacity * 2)
		map_grow(map);
	struct map_slot *slot = map_probe(map, key);
	uint64_t old = slot->value;
	map->count += !old;
	*slot = (struct map_slot){.key = key, .value = value};
	return old;
}

uint64_t map_remove(struct map *map, uint64_t key)
{
	const struct map_slot *slot = map->count ? map_probe(map, key) : NULL;
	uint64_t old = slot ? slot->value : 0;
	if (!old)
		return 0;
	size_t mask = map->capacity - 1, hole = slot - map->slots;
	// Close the gap, so that no later key is cut off from its home.
	for (size_t next = (hole + 1) & mask; map->slots[next].value; next = (next + 1) & mask) {
		size_t home = map_home(map, map->slots[next].key);
		if (((next - home) & mask) >= ((next - hole) & mask)) {
			map->slots[hole] = map->slots[next];
			hole = next;
		}
	}
	map->slots[hole].value = 0;
	map->count--;
	return old;
}

void map_copy(struct map *to, const struct map *from)
{
	size_t size = from->capacity * sizeof(*from->slots);
	*to = *from;
	to->slots = size ? xmemdup(from->slots, size, size) : NULL;
}

struct map_slot *map_next(const struct map *map, struct map_slot *slot)
{
	for (size_t index = slot ? slot - map->slots + 1 : 0; index < map->capacity; index++)
		if (map->slots[index].value)
			return &map->slots[index];
	return NULL;
}

void map_free(struct map *map)
{
	free(map->slots);
	*map = (struct map){0};
}
