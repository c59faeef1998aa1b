// SPDX-License-Identifier: GPL-2.0-or-later
/* What /proc/PID/task/TID/stat says of a thread. Its fields are those of proc(5). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct proc_stat {
	char state;	     // as 'R' or 'Z'
	uint32_t parent;     // a process
	uint32_t cpu;	     // where it last ran
	uint64_t started_ns; // on CLOCK_BOOTTIME, rounded down to a clock tick
};

// False if there is no such thread.
bool proc_stat_read(uint32_t pid, uint32_t tid, struct proc_stat *ret);
