// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What depends on the instruction set: registers, and the shapes of machine code. The headers of
 * this directory are what the rest may use. A port replaces the files named x86_*, and the
 * constants and inline functions here.
 */
#pragma once

#include "libop/base/alloc.h"

enum {
	ARCH_REGISTERS = 17, // in DWARF's numbering, the return address included
	ARCH_SAVED = 6,	     // the most callee-saved registers of any ABI
	ARCH_LONGEST_CALL = 8,
	ARCH_LONGEST_INSTRUCTION = 15,
	ARCH_PROLOGUE_BYTES = 48,
};

// One ABI. Register numbers are DWARF's.
struct arch {
	uint8_t word; // bytes in a pointer
	uint8_t sp, fp, pc;
	uint8_t saved_count, saved[ARCH_SAVED];
	int8_t from_perf[24]; // by bit of sample_regs_user; -1 if it has no use in unwinding
};

// Our own ABI, and that of 32-bit programs.
extern const struct arch arch_native, arch_32;

#define ARCH_NAME "x86-64"
// A value of -march for which Valgrind can run all code.
#define ARCH_TRACEABLE "x86-64-v3"
// Bits of a drmemtrace's file type: ours, and those of all other architectures.
enum { ARCH_TRACE_TYPE = 0x40, ARCH_FOREIGN_TRACE_TYPES = 0x8 | 0x10 | 0x20 | 0x20000 };

// Whether registers from a machine of this name, as uname has it, are laid out as ours.
static inline bool arch_is_ours(const char *machine)
{
	return strstr(machine, "86");
}

// The general registers and the flags, as a mask for sample_regs_user.
#define ARCH_SAMPLED_REGISTERS UINT64_C(0xff03ff)

struct registers {
	uint64_t value[ARCH_REGISTERS];
	uint32_t known; // a bit for each
	uint32_t flags;
};

// NULL unless it is an x86 machine.
const struct arch *arch_of_elf(unsigned machine, unsigned class);
// The ABI of a sample's registers (NULL if it has none) and their values.
const struct arch *arch_read_registers(uint64_t abi, uint64_t mask, const uint8_t *values,
				       struct registers *ret);

static inline bool arch_is_kernel_address(uint64_t address)
{
	return address >> 63;
}

enum call_kind { CALL_NONE, CALL_DIRECT, CALL_INDIRECT };

// The call that ends where `before` does, at address `end`. A direct one sets *target.
enum call_kind arch_call_before(const struct arch *arch, const uint8_t before[ARCH_LONGEST_CALL],
				uint64_t end, uint64_t *target);
/*
 * Whether a return address that follows no call was planted at the base of a coroutine's stack.
 * `code` begins one byte before that address.
 */
bool arch_is_coroutine_base(const uint8_t code[4]);
// How many bytes into a function its frame pointer is set up, or 0 if it is not.
size_t arch_frame_setup_length(const struct arch *arch, const uint8_t *code, size_t size);
// Whether the instruction here runs with the return address on top of the stack: a return.
bool arch_is_return(const uint8_t *code);
/*
 * How to unwind from the registers as an instruction left them: as if at the address `length`
 * bytes on, and with `stack_change` taken from the stack pointer.
 */
struct effect {
	int8_t length, stack_change;
};

struct effect arch_effect(const struct arch *arch, const uint8_t *code, size_t size);
// Whether this code comes to a return with no loop or call, if it takes no conditional branch.
bool arch_runs_to_return(const struct arch *arch, const uint8_t *code, size_t size);
// Whether these bytes end in a system call.
bool arch_follows_syscall(const uint8_t before[ARCH_LONGEST_CALL]);
// How many words a PLT stub has pushed before the instruction at `offset`, or -1.
int arch_stub_pushes(const struct arch *arch, const uint8_t *stub, size_t size, size_t offset);
// The GOT slot that a stub at `address` jumps through, or 0. `got` is the base in 32-bit code.
uint64_t arch_stub_slot(const struct arch *arch, const uint8_t *stub, size_t size, uint64_t address,
			uint64_t got);
// The target of a function that does nothing but jump, or 0.
uint64_t arch_jump_target(const struct arch *arch, const uint8_t *code, size_t size,
			  uint64_t address);
