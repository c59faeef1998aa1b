// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Preloaded, it makes every file system behave as some network ones do. The words in FAULTS choose:
 *   locks     every lock, and every question about one, fails
 *   setlk     only taking a lock fails
 *   reserve   fallocate is not supported
 *   close     while the file `failing` exists, writes to a part are dropped, and close says so
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local bool has_dropped;

static bool has_fault(const char *word)
{
	const char *faults = getenv("FAULTS");
	return faults && strstr(faults, word);
}

static int fail(int cause)
{
	errno = cause;
	return -1;
}

static bool is_in_session(int fd)
{
	char link[32], path[PATH_MAX] = "";
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "/samples/");
}

int flock(int fd, int operation)
{
	return (has_fault("locks") || has_fault("setlk")) && is_in_session(fd)
		       ? fail(ENOLCK)
		       : (int)syscall(SYS_flock, fd, operation);
}

int fcntl(int fd, int cmd, ...)
{
	va_list arguments;
	va_start(arguments, cmd);
	long argument = va_arg(arguments, long);
	va_end(arguments);
	if (((cmd == F_OFD_SETLK || cmd == F_OFD_GETLK) && has_fault("locks")) ||
	    (cmd == F_OFD_SETLK && has_fault("setlk")))
		return fail(ENOLCK);
	return (int)syscall(SYS_fcntl, fd, cmd, argument);
}

int fallocate(int fd, int mode, off_t offset, off_t len)
{
	return has_fault("reserve") ? fail(EOPNOTSUPP)
				    : (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	if (has_fault("close") && access("failing", F_OK) == 0 && is_in_session(fd)) {
		has_dropped = true;
		return (ssize_t)n;
	}
	return syscall(SYS_pwrite64, fd, buf, n, offset);
}

int close(int fd)
{
	int result = (int)syscall(SYS_close, fd);
	if (!has_dropped)
		return result;
	has_dropped = false;
	return fail(EDQUOT);
}
