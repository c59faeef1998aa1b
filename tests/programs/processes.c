// SPDX-License-Identifier: GPL-2.0-or-later
// processes CASE: begins another program, or ends, in one of the ways that are hard to follow.
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *const next[] = {"bare", NULL};

static void *become_next(void *unused)
{
	execv("./bare", next);
	return unused;
}

static void *load_library(void *first_thread)
{
	pthread_join((pthread_t)first_thread, NULL);
	// It is a zombie a little later than it can be joined.
	while (access("/proc/self/exe", F_OK) == 0)
		usleep(1000);
	exit(!dlopen("libm.so.6", RTLD_NOW));
}

static int next_status(void)
{
	int status = 0;
	wait(&status);
	return WEXITSTATUS(status);
}

static int fork_next(void)
{
	if (!fork()) {
		become_next(NULL);
		_exit(1);
	}
	return next_status();
}

int main(int argc, char **argv)
{
	const char *name = argv[argc - 1];
	pthread_t thread;
	if (strcmp(name, "search") == 0) {
		// The parent is stopped while the child tries each of these.
		setenv("PATH", "a:b:c:d:e:f:g:h:i:j:.", 1);
		return posix_spawnp(NULL, *next, NULL, NULL, next, environ) ? 1 : next_status();
	}
	if (strcmp(name, "thread") == 0)
		return pthread_create(&thread, NULL, become_next, NULL) ||
		       pthread_join(thread, NULL);
	if (strcmp(name, "library") == 0) {
		pthread_create(&thread, NULL, load_library, (void *)pthread_self());
		pthread_exit(NULL);
	}
	if (strcmp(name, "user") == 0)
		return setuid(65534) ? 1 : fork_next();
	if (strcmp(name, "root") == 0)
		return chroot(".") ? 1 : fork_next();
	*(volatile char *)"crash" = 0;
	return 0;
}
