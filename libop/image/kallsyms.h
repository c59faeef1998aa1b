// SPDX-License-Identifier: GPL-2.0-or-later
/* The running kernel: its symbols, modules and build ID. */
#pragma once

#include "libop/image/symtab.h"

struct kallsyms;

// Borrows `proc`, the root of procfs. Reading waits until the first look-up.
struct kallsyms *kallsyms_create(const char *proc);
void kallsyms_destroy(struct kallsyms *kallsyms);
// The result lasts until the next call. NULL if there is none or addresses are hidden.
const struct symbol *kallsyms_find(struct kallsyms *kallsyms, uint64_t address);

// The address of _text, or 0 if this user may not see kernel addresses.
uint64_t kernel_text_address(const char *proc);
// Hexadecimal; empty if unknown.
char *kernel_build_id(const char *sys);

struct kernel_module {
	uint64_t start, size;
	char name[64];
};

typedef VEC(struct kernel_module) kernel_modules;

void kernel_modules_read(const char *proc, kernel_modules *modules);
