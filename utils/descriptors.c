// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/descriptors.h"

#include <errno.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"

// Many programs close standard error just before they exit, and our last words are still wanted.
#define PATIENCE_NS (150 * NS_PER_MS)

void descriptors_reserve_standard(void)
{
	// A write to one of these fails as it does to a closed descriptor.
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDONLY | O_CLOEXEC);
}

// systemd names the stream that leads to its log, whose reader waits for no end.
static bool is_journal(const struct stat *file)
{
	const char *journal = getenv("JOURNAL_STREAM");
	autofree char *name =
		format_text("%ju:%ju", (uintmax_t)file->st_dev, (uintmax_t)file->st_ino);
	return journal && equal(journal, name);
}

void descriptors_init(struct descriptors *descriptors)
{
	*descriptors = (struct descriptors){.null = open("/dev/null", O_RDWR | O_CLOEXEC),
					    .terminal = open("/dev/tty", O_WRONLY | O_CLOEXEC)};
	struct stat status;
	if (fstat(STDERR_FILENO, &status) == 0 &&
	    (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) && !is_journal(&status))
		descriptors->errors = status;
	autostrings string_vec names = {0};
	file_list(&names, "/proc/self/fd");
	vec_each (name, &names) {
		int fd = (int)strtol(*name, NULL, 10);
		// All of our own are closed on exec. A directory may be the session's, as
		// /dev/fd/N.
		if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0 && fstat(fd, &status) == 0 &&
		    !S_ISDIR(status.st_mode))
			vec_push(&descriptors->inherited, fd);
	}
}

void descriptors_deinit(struct descriptors *descriptors)
{
	vec_free(&descriptors->inherited);
	close_indirect(&descriptors->null);
	close_indirect(&descriptors->terminal);
}

void descriptors_let_go(struct descriptors *descriptors)
{
	dup2(descriptors->null, STDIN_FILENO);
	dup2(descriptors->null, STDOUT_FILENO);
	vec_each (fd, &descriptors->inherited)
		close((int)*fd);
	descriptors->inherited.count = 0;
}

// Whether a process has that pipe or socket under that number. If we may not look, it may have.
static bool may_hold_as(pid_t pid, const char *number, const struct stat *file)
{
	// The link's text will do for an anonymous one, and asks no file system.
	char target[64] = "";
	autofree char *path = format_text("/proc/%d/fd/%s", pid, number);
	if (readlink(path, target, sizeof(target) - 1) < 0)
		return errno != ENOENT;
	struct stat status;
	if (*target == '/')
		return stat(path, &status) == 0 && status.st_ino == file->st_ino &&
		       status.st_dev == file->st_dev;
	const char *inode = strchr(target, '[');
	return inode && strtoull(inode + 1, NULL, 10) == file->st_ino;
}

static bool may_hold(pid_t pid, const struct stat *file)
{
	if (may_hold_as(pid, "2", file))
		return true;
	autostrings string_vec numbers = {0};
	if (!file_list(&numbers, "/proc/%d/fd", pid))
		return true;
	vec_each (number, &numbers)
		if (may_hold_as(pid, *number, file))
			return true;
	// Nothing is listed once its first thread has begun to exit, and has given up its memory.
	autofree char *path = format_text("/proc/%d/status", pid),
		      *size = file_read_field(path, "VmSize");
	return !size;
}

void descriptors_follow(struct descriptors *descriptors, pid_t command)
{
	if (!descriptors->errors.st_ino)
		return;
	uint64_t now_ns = monotonic_ns();
	descriptors->missed_ns =
		may_hold(command, &descriptors->errors) ? 0 : descriptors->missed_ns ?: now_ns;
	if (!descriptors->missed_ns || now_ns - descriptors->missed_ns < PATIENCE_NS)
		return;
	dup2(descriptors->terminal >= 0 ? descriptors->terminal : descriptors->null, STDERR_FILENO);
	descriptors->errors.st_ino = 0;
}
