// SPDX-License-Identifier: GPL-2.0-or-later
/* Growable arrays. A zeroed one is empty; growing invalidates pointers into it. */
#pragma once

#include "libop/base/alloc.h"

#define VEC(...)                        \
	struct {                        \
		__VA_ARGS__ *at;        \
		size_t count, capacity; \
	}

void *vec_grow(void *at, size_t *capacity, size_t needed, size_t item_size)
	__attribute__((returns_nonnull));

#define vec_item_size(vec) sizeof(__typeof__(*(vec)->at))

#define vec_reserve(vec, needed)                                                    \
	do {                                                                        \
		if ((needed) > (vec)->capacity || !(vec)->at)                       \
			(vec)->at = vec_grow((vec)->at, &(vec)->capacity, (needed), \
					     vec_item_size(vec));                   \
	} while (0)

#define vec_push(vec, ...)                                    \
	do {                                                  \
		__typeof__(*(vec)->at) pushed_ = __VA_ARGS__; \
		vec_reserve(vec, (vec)->count + 1);           \
		(vec)->at[(vec)->count++] = pushed_;          \
	} while (0)

// Appends zeroed items until there are at least `size`.
#define vec_extend(vec, size)                                                \
	do {                                                                 \
		size_t size_ = (size);                                       \
		vec_reserve(vec, size_);                                     \
		if (size_ > (vec)->count) {                                  \
			memset((vec)->at + (vec)->count, 0,                  \
			       (size_ - (vec)->count) * vec_item_size(vec)); \
			(vec)->count = size_;                                \
		}                                                            \
	} while (0)

// Replaces the items with those of another.
#define vec_copy(to, from)                                                            \
	do {                                                                          \
		vec_reserve(to, (from)->count);                                       \
		(to)->count = (from)->count;                                          \
		if ((to)->count)                                                      \
			memcpy((to)->at, (from)->at, (to)->count *vec_item_size(to)); \
	} while (0)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define vec_each(item, vec)                            \
	for (__typeof__(*(vec)->at) *item = (vec)->at; \
	     (item) && (item) < (vec)->at + (vec)->count; (item)++)
// NOLINTEND(bugprone-macro-parentheses)

#define vec_sort(vec, compare, context)                                               \
	do {                                                                          \
		if ((vec)->count > 1)                                                 \
			qsort_r((vec)->at, (vec)->count, vec_item_size(vec), compare, \
				(void *)(context));                                   \
	} while (0)

#define vec_free(vec)                             \
	do {                                      \
		free((vec)->at);                  \
		memset((vec), 0, sizeof(*(vec))); \
	} while (0)

// For a local VEC: frees it at the end of the scope.
#define autovec cleanup(free_indirect)

typedef VEC(uint32_t) id_vec;

bool ids_contain(const id_vec *ids, uint32_t wanted);

// A list that owns its strings.
typedef VEC(char *) string_vec;

void strings_add(string_vec *list, const char *format, ...) printf_like(2, 3);
// Appends the fields of text, without surrounding white space and leaving out empty ones.
void strings_split(string_vec *list, const char *text, const char *separators);
bool strings_contain(const string_vec *list, const char *text);
char *strings_join(const string_vec *list, const char *separator);
void strings_sort(string_vec *list); // numbers within the text sort by value
void strings_free(string_vec *list);
#define autostrings cleanup(strings_free)
