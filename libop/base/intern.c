// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/intern.h"

#include <obstack.h>
#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#define obstack_chunk_alloc xmalloc
#define obstack_chunk_free free

uint64_t hash_bytes(const void *data, size_t size)
{
	return XXH3_64bits(data, size);
}

static __attribute__((noinline)) void index_grow(struct intern_index *index)
{
	size_t capacity = index->capacity ? index->capacity * 2 : 16;
	uint64_t *slots = alloc_touched_zeros(capacity, sizeof(*slots));
	for (size_t old = 0; old < index->capacity; old++) {
		if (!index->slots[old])
			continue;
		size_t at = index->slots[old] >> 32;
		while (slots[at & (capacity - 1)])
			at++;
		slots[at & (capacity - 1)] = index->slots[old];
	}
	free(index->slots);
	*index = (struct intern_index){slots, index->count, capacity};
}

// Keeps a third of the slots free, so that every probe ends soon.
static inline void index_make_room(struct intern_index *index)
{
	if (index->count * 3 >= index->capacity * 2)
		index_grow(index);
}

typedef bool (*same_fn)(const void *table, uint32_t id, const void *key, size_t size);

// The slot that holds the key, or the free one where it belongs.
static inline uint64_t *index_probe(const struct intern_index *index, uint32_t hash, same_fn same,
				    const void *table, const void *key, size_t size)
{
	for (size_t at = hash;; at++) {
		uint64_t *slot = &index->slots[at & (index->capacity - 1)];
		if (!*slot || (*slot >> 32 == hash && same(table, (uint32_t)*slot, key, size)))
			return slot;
	}
}

// Never 0, so that the slot of id 0 does not look free.
static inline uint32_t index_hash(const void *key, size_t size)
{
	uint32_t hash = (uint32_t)XXH3_64bits(key, size);
	return hash ? hash : 1;
}

// Keys are a few words long, which makes a call to hash or compare them cost more than the work.
static inline uint32_t key_hash(const void *key, size_t size)
{
	uint64_t hash = 0;
	for (size_t at = 0; at < size; at += 4) {
		uint32_t word;
		memcpy(&word, (const char *)key + at, 4);
		hash = ((hash << 23 | hash >> 41) + word + 1) * 0x9e3779b97f4a7c15;
	}
	return hash >> 32 ? hash >> 32 : 1;
}

static inline bool same_row(const void *table, uint32_t id, const void *key, size_t size)
{
	const char *row = intern_row(table, id);
	// Word by word, as the key was written: a wider load would wait for those stores.
	for (size_t at = 0; at < size; at += 4)
		if (memcmp(row + at, (const char *)key + at, 4) != 0)
			return false;
	return true;
}

void intern_init(struct intern *table, size_t row_size, size_t key_size)
{
	*table = (struct intern){.row_size = row_size, .key_size = key_size};
	autofree void *zeros = xcalloc(1, row_size);
	intern_add(table, zeros);
}

void intern_deinit(struct intern *table)
{
	free(table->rows);
	free(table->index.slots);
	*table = (struct intern){0};
}

static uint32_t add_row(struct intern *table, const void *bytes, size_t size)
{
	if (table->count == UINT32_MAX)
		xmalloc_failed(SIZE_MAX);
	if (table->count == table->capacity)
		table->rows =
			vec_grow(table->rows, &table->capacity, table->count + 1, table->row_size);
	char *row = intern_row(table, table->count);
	memcpy(row, bytes, size);
	memset(row + size, 0, table->row_size - size);
	return table->count++;
}

static inline __attribute__((always_inline)) uint32_t add_sized(struct intern *table,
								const void *key, size_t size)
{
	index_make_room(&table->index);
	uint32_t hash = key_hash(key, size);
	uint64_t *slot = index_probe(&table->index, hash, same_row, table, key, size);
	if (!*slot) {
		*slot = (uint64_t)hash << 32 | add_row(table, key, size);
		table->index.count++;
	}
	return (uint32_t)*slot;
}

uint32_t intern_add(struct intern *table, const void *key)
{
	// The sizes of nodes, frames and cells are worth their own copies of the code.
	switch (table->key_size) {
	case 8:
		return add_sized(table, key, 8);
	case 16:
		return add_sized(table, key, 16);
	case 20:
		return add_sized(table, key, 20);
	default:
		return add_sized(table, key, table->key_size);
	}
}

uint32_t intern_add_under(struct intern *table, uint32_t *first, const void *key)
{
	if (*first)
		return same_row(table, *first, key, table->key_size) ? *first
								     : intern_add(table, key);
	*first = table->count;
	return add_row(table, key, table->key_size);
}

uint32_t intern_find(const struct intern *table, const void *key)
{
	uint32_t hash = key_hash(key, table->key_size);
	return (uint32_t)*index_probe(&table->index, hash, same_row, table, key, table->key_size);
}

uint32_t intern_append(struct intern *table, const void *row)
{
	return add_row(table, row, table->row_size);
}

void strtab_init(struct strtab *table)
{
	*table = (struct strtab){.storage = xmalloc(sizeof(struct obstack))};
	obstack_begin(table->storage, 1 << 15);
	strtab_add(table, "");
}

void strtab_deinit(struct strtab *table)
{
	if (table->storage)
		obstack_free(table->storage, NULL);
	free(table->storage);
	free(table->strings.at);
	free(table->index.slots);
	*table = (struct strtab){0};
}

static inline bool same_string(const void *table, uint32_t id, const void *key, size_t size)
{
	const char *text = strtab_get(table, id);
	return strncmp(text, key, size) == 0 && !text[size];
}

uint32_t strtab_add_bytes(struct strtab *table, const char *text, size_t length)
{
	index_make_room(&table->index);
	uint32_t hash = index_hash(text, length);
	uint64_t *slot = index_probe(&table->index, hash, same_string, table, text, length);
	if (!*slot) {
		*slot = (uint64_t)hash << 32 | table->strings.count;
		vec_push(&table->strings, obstack_copy0(table->storage, text, length));
		table->index.count++;
	}
	return (uint32_t)*slot;
}

uint32_t strtab_add(struct strtab *table, const char *text)
{
	return text ? strtab_add_bytes(table, text, strlen(text)) : 0;
}

uint32_t strtab_find(const struct strtab *table, const char *text)
{
	size_t length = strlen(text);
	return (uint32_t)*index_probe(&table->index, index_hash(text, length), same_string, table,
				      text, length);
}
