// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/alloc.h"

char *format_text_list(const char *format, va_list arguments)
{
	char *text;
	if (vasprintf(&text, format, arguments) < 0)
		xmalloc_failed(strlen(format));
	return text;
}

char *format_text(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	char *text = format_text_list(format, arguments);
	va_end(arguments);
	return text;
}
