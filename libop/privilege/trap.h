// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * In a confined process, the system calls that need rights raise SIGSYS, and its handler has the
 * broker make them. No thread may block that signal. The handler may run inside malloc or stdio,
 * which open files too, so it uses neither.
 */
#pragma once

// As the unused third argument of kill, it lets the call through with the process's own rights.
#define TRAP_BYPASS 0x6f706c656e73L

// Their numbers, and then -1. newfstatat, kill and fcntl are trapped too, with some arguments.
extern const int trapped_calls[];

// Call it before the filter is installed, and while the process is still its first user.
void trap_install(void);
