// SPDX-License-Identifier: GPL-2.0-or-later
/* The file behind an image, as a listing needs it: code, bounds and names. No DWARF is read. */
#pragma once

#include "libop/base/bytes.h"
#include "libop/image/debug_file.h"
#include "libop/image/demangle.h"
#include "libop/image/fde_index.h"
#include "libop/image/guard.h"
#include "libop/image/symtab.h"
#include "libop/report/originals.h"

struct binary {
	struct image *image;
	const char *problem; // why it cannot be listed, or NULL
	struct guard guard;
	struct debug_search search;
	struct elf_file *file;
	struct elf_file *names; // another file with its symbols, or NULL
	symtab functions, variables;
	fde_index fdes;
	bool has_variables, has_fdes;
	enum demangle style;
	struct map labels; // by address
};

void binary_init(struct binary *binary, const struct profile *profile, uint32_t image,
		 const struct original_paths *paths, enum demangle style);
void binary_deinit(struct binary *binary);
// Why no more of it can be listed, or NULL: it may be malformed, or have been overwritten.
const char *binary_trouble(const struct binary *binary);

// The size of the function that starts there, or 0 if it is unknown.
uint64_t binary_function_size(struct binary *binary, uint64_t start);
// Replaces the bytes with as many of those at an address as the file has.
void binary_read(const struct binary *binary, uint64_t address, uint64_t size, byte_vec *bytes);
// The name of the section that holds an address, or NULL.
const char *binary_section(const struct binary *binary, uint64_t address);
// "name" or "name+0x10", or "" if nothing is known to hold the address.
const char *binary_label(struct binary *binary, uint64_t address);
