// SPDX-License-Identifier: GPL-2.0-or-later
#include "tests/fuzz/fuzz.h"

#include <ftw.h>

#include "libop/base/file.h"
#include "libop/profile/reader.h"

void fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: it is not true that %s\n", file, line, condition);
	abort();
}

bool fuzz_accepts(struct error *error)
{
	bool accepted = !error;
	REQUIRE(accepted || *error->message);
	error_free(error);
	return accepted;
}

char *fuzz_text(struct cursor *input)
{
	size_t size = cursor_left(input);
	return size ? xmemdup(cursor_take(input, size, 1), size, size + 1) : xstrdup("");
}

void fuzz_write(const char *path, struct cursor input)
{
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	REQUIRE(fd >= 0 && file_write_at(fd, input.at, cursor_left(&input), 0));
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

void fuzz_remove(const char *path)
{
	nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

struct session *fuzz_open_session(void)
{
	struct session *session;
	REQUIRE(fuzz_accepts(session_open(".", SESSION_NEW, FUZZ_OWNER, &session)));
	return session;
}

static void ignore(void *context, const struct entry *entries, size_t count)
{
	(void)context, (void)entries, (void)count;
}

void fuzz_read_back(const struct session *session)
{
	autofree char *path = format_text("/proc/self/fd/%d", session->directory);
	cleanup(reader_deinit) struct reader reader;
	reader_init(&reader, ALL_TIME);
	REQUIRE(fuzz_accepts(reader_add_session(&reader, path)));
	reader_scan(&reader, ignore, NULL);
	REQUIRE(!reader.damage.count && !reader.unfinished);
}
