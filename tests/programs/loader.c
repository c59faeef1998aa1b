// SPDX-License-Identifier: GPL-2.0-or-later
// loader HOW LIBRARY [OTHER]: runs code from libraries that do not stay put.
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "spin.h"

static void *load(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	if (!library)
		exit(3);
	return library;
}

KEEP static void use(void *library, double ms)
{
	((void (*)(double))dlsym(library, "run"))(ms);
	dlclose(library);
}

static void alternate(char **paths)
{
	for (int turn = 0; turn < 20; turn++) {
		cpu_set_t cpus;
		CPU_ZERO(&cpus);
		CPU_SET(turn / 3 % 2, &cpus);
		sched_setaffinity(0, sizeof(cpus), &cpus);
		use(load(paths[turn % 2]), 20);
	}
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	if (strcmp(argv[1], "alternate") == 0) {
		alternate(argv + 2);
	} else if (strcmp(argv[1], "unlink") == 0) {
		void *library = load(argv[2]);
		unlink(argv[2]);
		use(library, 400);
	} else if (strcmp(argv[1], "memfd") == 0) {
		char path[64];
		int fd = memfd_create("plugin", 0);
		sendfile(fd, open(argv[2], O_RDONLY), NULL, 1 << 30);
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		use(load(path), 400);
	} else { // loads it while the profiler, its parent, is stopped and the rings are full
		kill(getppid(), SIGSTOP);
		SPIN(500);
		void *library = NULL;
		for (int i = 0; i < 1000; i++)
			dlclose(load(argv[3]));
		library = load(argv[2]);
		kill(getppid(), SIGCONT);
		use(library, 900);
	}
	return 0;
}
