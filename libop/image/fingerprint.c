// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/fingerprint.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/intern.h"

// As compilers do, takes CRLF and a lone CR for LF, and passes over a byte-order mark.
static void normalise(byte_vec *bytes)
{
	const uint8_t *at = bytes->at, *end = at + bytes->count;
	uint8_t *to = bytes->at;
	at += starts_with((const char *)at, "\xef\xbb\xbf") ? 3 : 0;
	for (; at < end; at++)
		if (*at != '\r' || at[1] != '\n')
			*to++ = *at == '\r' ? '\n' : *at;
	*to = 0;
	bytes->count = to - bytes->at;
}

bool source_text_read(struct origin origin, const char *path, struct source_text *text)
{
	autoclose int fd = file_open_for(origin, path);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return false;
	if (status.st_size > SOURCE_LIMIT) {
		errno = EFBIG;
		return false;
	}
	vec_reserve(&text->bytes, (size_t)status.st_size + 1);
	if (!file_read_at(fd, text->bytes.at, status.st_size, 0))
		return false;
	text->bytes.count = status.st_size;
	text->bytes.at[status.st_size] = 0;
	normalise(&text->bytes);
	text->fingerprint = hash_bytes(text->bytes.at, text->bytes.count);
	text->mtime_ns = timespec_ns(status.st_mtim);
	return true;
}

void source_text_free(struct source_text *text)
{
	vec_free(&text->bytes);
}
