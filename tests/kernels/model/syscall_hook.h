// SPDX-License-Identifier: GPL-2.0-or-later
// Included ahead of the kernel's system call entry, so that skid can cross it in both directions.
#include <linux/entry-common.h>

#include "entry.h"

#define syscall_enter_from_user_mode(regs, number) \
	model_enter_syscall(syscall_enter_from_user_mode(regs, number))
#define syscall_exit_to_user_mode(regs) (model_leave_syscall(regs), syscall_exit_to_user_mode(regs))
