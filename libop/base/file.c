// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "libop/base/broker.h"
#include "libop/base/text.h"

// The text of a variadic function's format and arguments.
#define formatted(format)                                           \
	({                                                          \
		va_list arguments_;                                 \
		va_start(arguments_, format);                       \
		char *text_ = format_text_list(format, arguments_); \
		va_end(arguments_);                                 \
		text_;                                              \
	})

int file_open_resolving(int root, const char *path, uint64_t resolve)
{
	struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
	how.resolve |= root < 0 ? 0 : RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
	autoclose int handle = how.resolve ? (int)syscall(SYS_openat2, root < 0 ? AT_FDCWD : root,
							  path, &how, sizeof(how))
					   : open(path, O_PATH | O_CLOEXEC);
	struct stat status;
	if (handle < 0 || fstat(handle, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : ENODEV;
		return -1;
	}
	autofree char *again = format_text("/proc/self/fd/%d", handle);
	// Without O_NONBLOCK, another process's lease on the file would make this wait.
	return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

// The filter of a confined process lets this flag through, and it means nothing with a path.
int file_stat_unaided(int directory, const char *path, struct stat *status, int flags)
{
	if (*path && fstatat(directory, path, status, flags | AT_EMPTY_PATH) == 0)
		return 0;
	// With hidepid, /proc shows root more than it shows us.
	if (!*path || errno != ENOENT || starts_with(path, "/proc/"))
		errno = EACCES;
	return -1;
}

int file_open_for(struct origin origin, const char *path)
{
	if (!broker_is_connected())
		return file_open_resolving(origin.root, path, 0);
	// Most debug files and sources that are looked for are not there.
	if (origin.root < 0 && file_stat_unaided(AT_FDCWD, path, &(struct stat){0}, 0) < 0 &&
	    errno == ENOENT)
		return -1;
	struct broker_request request;
	struct broker_reply reply;
	broker_begin(&request, BROKER_OPEN_REGULAR);
	request.fds[1] = origin.root;
	request.numbers[0] = origin.user;
	bool fits = origin.root < 0 && origin.user == USER_SELF
			    ? broker_add_path(&request, 0, AT_FDCWD, path)
			    : broker_add(&request, path, strlen(path) + 1);
	return fits ? broker_ask(&request, &reply) : -1;
}

int file_open_regular(int root, const char *path)
{
	return file_open_for((struct origin){USER_SELF, root}, path);
}

int file_open_under(const char *directory, uid_t user, const char *path)
{
	autofree char *whole = concat(directory, "/", path, NULL);
	int fd = file_open_for((struct origin){user, -1}, whole);
	if (fd >= 0 || user == USER_SELF || !broker_is_connected())
		return fd;
	autoclose int root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return root < 0 ? -1 : file_open_regular(root, path);
}

static _Thread_local const struct origin *thread_origin;

void file_set_origin(const struct origin *origin)
{
	thread_origin = origin;
}

const struct origin *file_origin(void)
{
	return thread_origin;
}

char *file_read_text(const char *format, ...)
{
	autofree char *path = formatted(format);
	autofclose FILE *file = fopen(path, "re");
	if (!file)
		return NULL;
	autofree char *text = NULL;
	size_t size = 0;
	if (getdelim(&text, &size, 0, file) < 0)
		return ferror(file) ? NULL : xstrdup("");
	return xstrdup(text_trim(text));
}

long file_read_number(long fallback, const char *format, ...)
{
	autofree char *path = formatted(format);
	autofree char *text = file_read_text("%s", path);
	return text && *text ? strtol(text, NULL, 10) : fallback;
}

char *file_read_field(const char *path, const char *key)
{
	autofclose FILE *file = fopen(path, "re");
	autofree char *line = NULL;
	for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
		char *value = line, *name = strsep(&value, ":");
		if (value && equal(text_trim(name), key))
			return xstrdup(text_trim(value));
	}
	return NULL;
}

bool file_read_at(int fd, void *buffer, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done)));
		if (got == 0)
			errno = ENODATA;
		if (got <= 0)
			return false;
		done += got;
	}
	return true;
}

bool file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));
		if (put < 0)
			return false;
		done += put;
	}
	return true;
}

bool file_list(string_vec *names, const char *format, ...)
{
	autofree char *path = formatted(format);
	DIR *directory = opendir(path);
	if (!directory)
		return false;
	for (struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_name[0] != '.')
			vec_push(names, xstrdup(entry->d_name));
	closedir(directory);
	strings_sort(names);
	return true;
}

int file_from_memory(const void *data, size_t size)
{
	autoclose int fd = memfd_create("oplens", MFD_CLOEXEC);
	return fd >= 0 && file_write_at(fd, data, size, 0) ? take_fd(&fd) : -1;
}
