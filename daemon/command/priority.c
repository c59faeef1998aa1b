// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/command/priority.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libop/base/clock.h"

void ask_for_priority(void)
{
	// The first version of struct sched_attr. Any user may ask for a short time slice.
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr = {.size = sizeof(attr), .nice = -20, .runtime_ns = 100 * NS_PER_US};
	if (syscall(SYS_sched_setattr, 0, &attr, 0) == 0)
		return;
	attr.nice = getpriority(PRIO_PROCESS, 0);
	syscall(SYS_sched_setattr, 0, &attr, 0);
}
