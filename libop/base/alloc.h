// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Allocation and scope guards. Memory comes from libiberty's xmalloc family, which ends the
 * program with a message when there is none, so callers do not check. A size that comes from a
 * file must be bounded before it gets here.
 */
#pragma once

#include <libiberty/libiberty.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define cleanup(function) __attribute__((__cleanup__(function)))
#define printf_like(string, first) __attribute__((__format__(__printf__, string, first)))

// As asprintf. libiberty's own version does not know %zu.
char *format_text(const char *format, ...) printf_like(1, 2) __attribute__((returns_nonnull));
char *format_text_list(const char *format, va_list arguments) printf_like(1, 0)
	__attribute__((returns_nonnull));

static inline void free_indirect(void *pointer)
{
	free(*(void **)pointer);
}

static inline void close_indirect(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

static inline void fclose_indirect(FILE **file)
{
	if (*file)
		fclose(*file);
}

#define autofree cleanup(free_indirect)
#define autoclose cleanup(close_indirect)
#define autofclose cleanup(fclose_indirect)

// For memory that is read before it is written: calloc's pages would each be faulted in twice.
static inline void *alloc_touched_zeros(size_t count, size_t size)
{
	void *memory = xmalloc(count * size);
	explicit_bzero(memory, count * size);
	return memory;
}

// For a table that is probed at random: in huge pages, where the kernel grants them.
void *alloc_large_zeros(size_t count, size_t size) __attribute__((returns_nonnull));

// Moves a pointer out of a guarded variable.
#define take(pointer)                                   \
	({                                              \
		__typeof__(pointer) taken_ = (pointer); \
		(pointer) = NULL;                       \
		taken_;                                 \
	})

static inline int take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

static inline bool equal(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), tail = strlen(suffix);
	return length >= tail && equal(text + length - tail, suffix);
}

// -1, 0 or 1, for comparison functions.
static inline int compare_u64(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}
