// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The kernel takes longer to print /proc/kallsyms than a short profile takes in all, so the
 * symbols of its own text are kept in ~/.cache/oplens, by build ID. The file holds offsets from
 * _text, and so no secret of the running kernel. It may be deleted at any time.
 */
#pragma once

#include "libop/image/guard.h"
#include "libop/image/symtab.h"

struct kernel_cache {
	const uint8_t *bytes; // NULL if there is no sound cache
	size_t size;
	struct guard guard; // the file is mapped, and somebody may cut it short
	char name[512];	    // of the latest symbol found; the kernel's KSYM_NAME_LEN
};

// Its path, which need not exist; NULL if this process is to keep no cache.
char *kernel_cache_directory(void);
void kernel_cache_open(struct kernel_cache *cache, const char *build_id);
void kernel_cache_close(struct kernel_cache *cache);
// The symbol at an address, with the text at `text`. False if the cache does not reach there.
bool kernel_cache_find(struct kernel_cache *cache, uint64_t text, uint64_t address,
		       struct symbol *ret);
// Stores sorted symbols from `text` up to _etext. Failure costs only time, and is not reported.
void kernel_cache_store(const char *build_id, uint64_t text, const symtab *symbols);
