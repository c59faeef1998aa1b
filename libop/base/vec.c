// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/vec.h"

#include <stdarg.h>

#include "libop/base/text.h"

void *vec_grow(void *at, size_t *capacity, size_t needed, size_t item_size)
{
	size_t bytes;
	*capacity = MAX(MAX(needed, *capacity * 2), 8);
	if (__builtin_mul_overflow(*capacity, item_size, &bytes))
		xmalloc_failed(SIZE_MAX);
	return xrealloc(at, bytes);
}

bool ids_contain(const id_vec *ids, uint32_t wanted)
{
	vec_each (id, ids)
		if (*id == wanted)
			return true;
	return false;
}

void strings_add(string_vec *list, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vec_push(list, format_text_list(format, arguments));
	va_end(arguments);
}

void strings_split(string_vec *list, const char *text, const char *separators)
{
	autofree char *copy = xstrdup(text);
	for (char *rest = copy, *field; (field = strsep(&rest, separators));) {
		field = text_trim(field);
		if (*field)
			vec_push(list, xstrdup(field));
	}
}

bool strings_contain(const string_vec *list, const char *text)
{
	vec_each (item, list)
		if (equal(*item, text))
			return true;
	return false;
}

char *strings_join(const string_vec *list, const char *separator)
{
	size_t size = 1;
	vec_each (item, list)
		size += strlen(*item) + strlen(separator);
	char *joined = xcalloc(size, 1), *end = joined;
	vec_each (item, list)
		end = stpcpy(item == list->at ? end : stpcpy(end, separator), *item);
	return joined;
}

static int compare_strings(const void *a, const void *b, void *unused)
{
	(void)unused;
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(string_vec *list)
{
	vec_sort(list, compare_strings, NULL);
}

void strings_free(string_vec *list)
{
	vec_each (item, list)
		free(*item);
	vec_free(list);
}
