// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/proc_stat.h"

#include "libop/base/clock.h"
#include "libop/base/file.h"

enum { NAME = 2, STATE, PARENT, START_TIME = 22, PROCESSOR = 39 };

bool proc_stat_read(uint32_t pid, uint32_t tid, struct proc_stat *ret)
{
	autofree char *text = file_read_text("/proc/%u/task/%u/stat", pid, tid);
	// The name may hold spaces and brackets of its own.
	char *rest = text ? strrchr(text, ')') : NULL;
	const char *fields[PROCESSOR + 1];
	for (int number = NAME; number <= PROCESSOR; number++)
		if (!(fields[number] = strsep(&rest, " ")))
			return false;
	*ret = (struct proc_stat){.state = *fields[STATE],
				  .parent = strtoul(fields[PARENT], NULL, 10),
				  .cpu = strtoul(fields[PROCESSOR], NULL, 10),
				  .started_ns = strtoull(fields[START_TIME], NULL, 10) *
						(NS_PER_S / sysconf(_SC_CLK_TCK))};
	return true;
}
