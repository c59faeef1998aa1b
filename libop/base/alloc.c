// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/alloc.h"

#include <sys/mman.h>

char *format_text_list(const char *format, va_list arguments)
{
	char *text;
	if (vasprintf(&text, format, arguments) < 0)
		xmalloc_failed(strlen(format));
	return text;
}

void *alloc_large_zeros(size_t count, size_t size)
{
	enum { HUGE_PAGE = 1 << 21 };
	size_t bytes = roundup(count * size, count * size < HUGE_PAGE ? 64 : HUGE_PAGE);
	void *memory = aligned_alloc(bytes < HUGE_PAGE ? 64 : HUGE_PAGE, bytes);
	if (!memory)
		xmalloc_failed(bytes);
	if (bytes >= HUGE_PAGE)
		madvise(memory, bytes, MADV_HUGEPAGE);
	return memset(memory, 0, bytes);
}

char *format_text(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	char *text = format_text_list(format, arguments);
	va_end(arguments);
	return text;
}
