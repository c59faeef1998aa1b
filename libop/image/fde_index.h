// SPDX-License-Identifier: GPL-2.0-or-later
/* The bounds of functions according to .eh_frame, which stripping leaves in place. */
#pragma once

#include "libop/image/elf_file.h"

struct fde_entry {
	uint64_t start;
	uint64_t address; // of the FDE
};

typedef VEC(struct fde_entry) fde_index;

void fde_index_load(const struct elf_file *file, fde_index *index);
// The start of the last function at or before the address, or 0. *size is 0 unless it reaches it.
uint64_t fde_index_find(const struct elf_file *file, const fde_index *index, uint64_t address,
			uint64_t *size);
