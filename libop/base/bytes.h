// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Little-endian bytes in and out. A cursor never reads past its end: a short read yields zeros
 * and sets `failed`, which the caller checks once.
 */
#pragma once

#include "libop/base/vec.h"

struct cursor {
	const uint8_t *at, *end;
	bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
	return (struct cursor){data, data ? (const uint8_t *)data + size : NULL, !data && size};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
	return cursor->end - cursor->at;
}

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->failed = true;
	cursor->at = cursor->end;
}

// Steps over count items and returns the first, or NULL if they are not all there.
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t count, size_t item_size)
{
	if (count > cursor_left(cursor) / item_size) {
		cursor_fail(cursor);
		return NULL;
	}
	const uint8_t *start = cursor->at;
	if (count)
		cursor->at += count * item_size;
	return start;
}

// A cursor over the next `size` bytes.
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor_take(cursor, size, 1);
	return start ? cursor_over(start, size) : (struct cursor){.failed = cursor->failed};
}

static inline uint64_t load_uint(const void *bytes, size_t size)
{
	uint64_t value = 0;
	memcpy(&value, bytes, size);
	return value;
}

static inline uint64_t cursor_uint(struct cursor *cursor, size_t size)
{
	const uint8_t *bytes = cursor_take(cursor, size, 1);
	return bytes ? load_uint(bytes, size) : 0;
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
	return cursor_uint(cursor, 8);
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
	return cursor_uint(cursor, 4);
}

static inline uint64_t cursor_varint(struct cursor *cursor)
{
	uint64_t value = 0;
	for (int shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
		uint8_t byte = *cursor->at++;
		value |= (uint64_t)(byte & 127) << shift;
		if (byte < 128)
			return value;
	}
	cursor_fail(cursor);
	return 0;
}

// A NUL-terminated string, or "" on failure.
static inline const char *cursor_string(struct cursor *cursor)
{
	const uint8_t *nul =
		cursor_left(cursor) ? memchr(cursor->at, 0, cursor_left(cursor)) : NULL;
	if (!nul) {
		cursor_fail(cursor);
		return "";
	}
	return (const char *)cursor_take(cursor, nul + 1 - cursor->at, 1);
}

typedef VEC(uint8_t) byte_vec;

static inline void bytes_put(byte_vec *bytes, const void *data, size_t size)
{
	vec_reserve(bytes, bytes->count + size);
	if (size)
		memcpy(bytes->at + bytes->count, data, size);
	bytes->count += size;
}

static inline void bytes_put_varint(byte_vec *bytes, uint64_t value)
{
	vec_reserve(bytes, bytes->count + 10);
	uint8_t *at = bytes->at + bytes->count;
	for (; value >= 128; value >>= 7)
		*at++ = value | 128;
	*at++ = value;
	bytes->count = at - bytes->at;
}
