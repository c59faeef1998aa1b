// SPDX-License-Identifier: GPL-2.0-or-later
// hog CPU: another profiler, which wants all of a CPU's counters until it is killed.
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_COUNTERS = 8, BRANCHES_ON_AMD = 0xc2, BRANCHES_ON_INTEL = 0xc4 };

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	struct perf_event_attr attr = {.type = PERF_TYPE_RAW,
				       .size = sizeof(attr),
				       .config = __builtin_cpu_is("amd") ? BRANCHES_ON_AMD
									 : BRANCHES_ON_INTEL};
	for (int i = 0; i < MOST_COUNTERS; i++)
		if (syscall(SYS_perf_event_open, &attr, -1, strtol(argv[1], NULL, 10), -1, 0) < 0)
			return 1;
	puts("ready");
	fflush(stdout);
	return pause();
}
