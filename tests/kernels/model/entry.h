// SPDX-License-Identifier: GPL-2.0-or-later
// What the kernel calls in the model, through driver_hooks.h and syscall_hook.h.
#ifndef MODEL_ENTRY_H
#define MODEL_ENTRY_H

#include <linux/ptrace.h>

#include <asm/nmi.h>

u64 model_read_msr(u32 number);
void model_write_msr(u32 number, u64 value);
void model_write_msr_on(unsigned int cpu, u32 number, u64 value);
u64 model_read_counter(u32 index);
void model_cpuid(u32 leaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx);
u32 model_cpuid_register(u32 leaf, unsigned int which);
u8 model_core_type(void);
int model_add_nmi_handler(nmi_handler_t handler);
long model_enter_syscall(long number);
void model_leave_syscall(struct pt_regs *regs);

#endif
