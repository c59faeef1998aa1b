// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/error.h"

#include <stdarg.h>

static struct error *error_format(int errnum, const char *format, va_list arguments)
{
	struct error *error = xmalloc(sizeof(*error));
	*error = (struct error){errnum, format_text_list(format, arguments)};
	return error;
}

struct error *error_new(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct error *error = error_format(0, format, arguments);
	va_end(arguments);
	return error;
}

struct error *error_os(int errnum, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct error *error = error_format(errnum, format, arguments);
	va_end(arguments);
	return error_append(error, ": %s", strerror(errnum));
}

struct error *error_append(struct error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *more = format_text_list(format, arguments);
	va_end(arguments);
	error->message = reconcat(error->message, error->message, more, NULL);
	return error;
}

char *error_to_message(struct error *error)
{
	char *message = error ? error->message : NULL;
	free(error);
	return message;
}

void error_free(struct error *error)
{
	if (error)
		free(error->message);
	free(error);
}
