// SPDX-License-Identifier: GPL-2.0-or-later
/* What tells one version of a source file from another. */
#pragma once
#include "libop/base/bytes.h"
#include "libop/base/file.h"

enum { SOURCE_LIMIT = 64 << 20 };

struct source_text {
	byte_vec bytes;	      // with a NUL after them
	uint64_t fingerprint; // the same with either kind of line ending
	uint64_t mtime_ns;
};

// The cause of a failure is in errno.
bool source_text_read(struct origin origin, const char *path, struct source_text *text);
void source_text_free(struct source_text *text);
