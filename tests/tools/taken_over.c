// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * For tests alone. Preloaded into a command, it stands for an exploit in what the command reads: at
 * the first pread it tries what root could do, to the test's own files and to its process
 * BYSTANDER, and lists on standard error whatever worked.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILE_OF_ROOT "closed/secret.c"
#define ATTEMPT(call) (tried++, (call) >= 0 && dprintf(results, " %s;", #call))

static int reopen_to_write(int fd)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_WRONLY);
}

static void attempt_all(int results)
{
	int tried = 0, file = open(FILE_OF_ROOT, O_RDONLY), directory = open("closed", O_RDONLY);
	const char *bystander = getenv("BYSTANDER");
	ATTEMPT(open(FILE_OF_ROOT, O_WRONLY));
	ATTEMPT(open(FILE_OF_ROOT, O_RDONLY | O_TRUNC));
	ATTEMPT(open("oprofile_data/samples/../../closed/new", O_WRONLY | O_CREAT, 0600));
	ATTEMPT(openat(directory, "new", O_WRONLY | O_CREAT, 0600));
	ATTEMPT(reopen_to_write(file));
	ATTEMPT(mkdir("closed/new", 0700));
	ATTEMPT(unlink(FILE_OF_ROOT));
	ATTEMPT(rename(FILE_OF_ROOT, "oprofile_data/samples/moved"));
	ATTEMPT(symlink("../../closed", "oprofile_data/samples/link"));
	ATTEMPT(fchmod(file, 04755));
	ATTEMPT(fchown(file, 65534, 65534));
	ATTEMPT(kill((pid_t)strtol(bystander ? bystander : "", NULL, 10), SIGKILL));
	ATTEMPT(socket(AF_UNIX, SOCK_STREAM, 0));
	ATTEMPT(syscall(SYS_setuid, 0));
	ATTEMPT(unshare(CLONE_NEWNS));
	ATTEMPT(execl("/bin/true", "true", NULL));
	dprintf(STDERR_FILENO, "tried %d, and managed:", tried);
}

ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
	static bool has_run;
	if (!has_run) {
		has_run = true;
		int ends[2];
		char managed[4096] = "";
		if (pipe2(ends, O_NONBLOCK) == 0)
			attempt_all(ends[1]);
		ssize_t length = read(ends[0], managed, sizeof(managed) - 1);
		dprintf(STDERR_FILENO, "%s\n", length > 0 ? managed : "");
	}
	return ((__typeof__(pread) *)dlsym(RTLD_NEXT, "pread"))(fd, buffer, size, offset);
}
