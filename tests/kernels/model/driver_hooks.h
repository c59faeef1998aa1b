// SPDX-License-Identifier: GPL-2.0-or-later
// Included ahead of each PMU driver. It sends the driver's hardware accesses to the model.
#include <linux/perf_event.h>

#include <asm/apic.h>
#include <asm/cpu.h>
#include <asm/msr.h>
#include <asm/processor.h>

#include "entry.h"

static inline int model_read_msr_safe(u32 number, u64 *value)
{
	*value = model_read_msr(number);
	return 0;
}

static inline int model_write_msr_safe(u32 number, u64 value)
{
	model_write_msr(number, value);
	return 0;
}

static inline int model_set_up_vector(u8 offset, u8 vector, u8 type, u8 mask)
{
	return 0;
}

#undef rdmsrl
#undef rdpmcl
#undef register_nmi_handler
#define rdmsrl(number, value) ((value) = model_read_msr(number))
#define rdpmcl(index, value) ((value) = model_read_counter(index))
#define rdmsrl_safe model_read_msr_safe
#define wrmsrl model_write_msr
#define wrmsrl_safe model_write_msr_safe
#define wrmsr_on_cpu(cpu, number, low, high) \
	model_write_msr_on(cpu, number, (u64)(high) << 32 | (low))
#define cpuid(leaf, eax, ebx, ecx, edx) model_cpuid(leaf, eax, ebx, ecx, edx)
#define cpuid_eax(leaf) model_cpuid_register(leaf, 0)
#define cpuid_ebx(leaf) model_cpuid_register(leaf, 1)
#define get_this_hybrid_cpu_type model_core_type
#define setup_APIC_eilvt model_set_up_vector
#define register_nmi_handler(type, handler, ...) model_add_nmi_handler(handler)
// Emulated interrupts are slow, and the kernel would lower its limit on the sample rate for that.
#define perf_sample_event_took(nanoseconds) ((void)(nanoseconds))
