// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An error is a value: NULL for success, otherwise a message that names the action, the object
 * and the cause. Whoever receives one owns it.
 */
#pragma once

#include "libop/base/alloc.h"

struct error {
	int errnum; // 0 unless the system reported the cause
	char *message;
};

struct error *error_new(const char *format, ...) printf_like(1, 2) __attribute__((returns_nonnull));
// Appends ": " and the text of errnum.
struct error *error_os(int errnum, const char *format, ...) printf_like(2, 3)
	__attribute__((returns_nonnull));
// Adds text, usually a remedy, to the end of the message. Returns the same error.
struct error *error_append(struct error *error, const char *format, ...) printf_like(2, 3)
	__attribute__((returns_nonnull));
void error_free(struct error *error);
// Frees all of an error but its message. NULL for none.
char *error_to_message(struct error *error);

// Returns from the calling function if the expression yields an error.
#define TRY(expression)                              \
	do {                                         \
		struct error *tried_ = (expression); \
		if (tried_)                          \
			return tried_;               \
	} while (0)
