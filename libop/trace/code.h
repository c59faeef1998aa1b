// SPDX-License-Identifier: GPL-2.0-or-later
/* The files that a trace's code is from. Modules last as long as the trace. */
#pragma once

#include "libop/image/resolver.h"
#include "libop/trace/protocol.h"
#include "libop/trace/trace.h"

// The code of one process.
struct code_map {
	struct oplens_trace *trace;
	address_space space;
	struct module *application, *anonymous;
	uint32_t live_pid;
};

struct code_mapping {
	uint64_t start, size, offset;
	uint64_t inode, mapped_ns; // 0 if unknown
	const char *path;	   // empty if it is no file's
};

// All of these take the trace's lock.

void code_map_copy(struct code_map *to, const struct code_map *from);
void code_map_deinit(struct code_map *map);
// With a ring, lists there the allocators that the mapping holds.
void code_map_add(struct code_map *map, const struct code_mapping *mapping, struct wire_ring *ring);
void code_map_remove(struct code_map *map, uint64_t start, uint64_t size);

struct code_place {
	struct module *module;
	uint64_t bias;
	uint64_t function; // its address at run time, or 0
	bool is_entry;	   // the address is where calls of that function arrive
};

// The file of a saved trace is believed only where it has the code that the trace does.
struct code_place code_place(struct code_map *map, uint64_t address, const uint8_t *code,
			     size_t size);
// The variable at an address of a module, or one without a size.
struct symbol code_variable(struct oplens_trace *trace, struct module *module, uint64_t address);
// A listing of the function at an address of a module, or NULL.
struct listing *code_listing(struct oplens_trace *trace, struct module *module, uint64_t address);

// The caller of these holds the lock.
struct resolver *code_resolver(struct oplens_trace *trace, struct module *module);
void code_close_files(struct oplens_trace *trace);
