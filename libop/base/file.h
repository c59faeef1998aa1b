// SPDX-License-Identifier: GPL-2.0-or-later
/* Files. Functions that return a bool or a descriptor leave the cause of a failure in errno. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "libop/base/error.h"
#include "libop/base/vec.h"

/*
 * Opens a regular file for reading, and nothing else: a FIFO or a device is never opened. With a
 * root other than -1, the path and every link in it are resolved as if that directory were "/".
 */
int file_open_regular(int root, const char *path);

/*
 * Who chose a path: a profiled process, or a file that it mapped. A confined process, which began
 * as root, opens such a path with that user's rights. Any other has only its own to lend.
 */
struct origin {
	uid_t user;
	int root; // as for file_open_regular
};

#define USER_SELF ((uid_t)0)
#define USER_UNKNOWN ((uid_t)-1) // has our own rights, but follows no symbolic link
#define ORIGIN_SELF ((struct origin){USER_SELF, -1})

// As file_open_regular, for a path of that origin.
int file_open_for(struct origin origin, const char *path);
// What the broker does for that, once it has the user's rights. `resolve` is as for openat2.
int file_open_resolving(int root, const char *path, uint64_t resolve);
/*
 * For a path that the user chose, under a directory that we chose. If their rights do not reach it,
 * ours apply, but only inside the directory. The caller must check that it is the recorded file.
 */
int file_open_under(const char *directory, uid_t user, const char *path);
/*
 * For a library that opens paths by itself: in a confined process, this thread's opens then work
 * as file_open_for does, until it passes NULL. Borrows the origin.
 */
void file_set_origin(const struct origin *origin);
const struct origin *file_origin(void);

// As fstatat, without the cost of asking the broker. EACCES means that only the broker can tell.
int file_stat_unaided(int directory, const char *path, struct stat *status, int flags);
// The contents of a text file without surrounding white space, or NULL.
char *file_read_text(const char *format, ...) printf_like(1, 2);
// The number that a file holds, or the fallback.
long file_read_number(long fallback, const char *format, ...) printf_like(2, 3);
// The value of a "key: value" line, as in /proc, or NULL.
char *file_read_field(const char *path, const char *key);
// Both fail unless all bytes were moved.
bool file_read_at(int fd, void *buffer, size_t size, uint64_t offset);
bool file_write_at(int fd, const void *data, size_t size, uint64_t offset);
// Appends the sorted names in a directory, leaving out those that start with a dot.
bool file_list(string_vec *names, const char *format, ...) printf_like(2, 3);
// A descriptor for an anonymous file that holds a copy of the data.
int file_from_memory(const void *data, size_t size);
