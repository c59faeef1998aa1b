// SPDX-License-Identifier: GPL-2.0-or-later
// Preloaded, it makes each perf event seem to have had a counter for RUNNING percent of the time.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t got = ((__typeof__(read) *)dlsym(RTLD_NEXT, "read"))(fd, buffer, size);
	char link[64], target[64] = "";
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	const char *running = getenv("RUNNING");
	if (got == 24 && running && readlink(link, target, sizeof(target) - 1) > 0 &&
	    strstr(target, "perf_event")) {
		uint64_t *words = buffer, percent = strtoull(running, NULL, 10);
		words[0] = words[0] * percent / 100;
		words[2] = words[1] * percent / 100;
	}
	return got;
}
