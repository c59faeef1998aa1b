// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Data objects as reports know them. Many rows of a profile are one data object: the addresses
 * within a variable, or allocation contexts that differ only inside wrappers such as
 * std::allocator.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/profile/labels.h"

enum { DATA_OBJECT_UNKNOWN = 1, DATA_OBJECT_UNRESOLVED }; // the ids of no object, and of no address

struct named_object {
	struct object_key {
		uint32_t kind; // enum object_kind
		// A step of a heap context, a variable, a path, or the function that owns a frame.
		uint32_t id;
		uint32_t tid;
	} key;
	char *name; // made on demand
};

struct data_objects {
	struct labels *labels;
	struct intern table;
	struct intern steps; // heap contexts, call by call: a parent step and a location
	id_vec of_object, step_of_node;
	byte_vec is_foreign; // by image: its accesses are not the program's
};

void data_objects_init(struct data_objects *objects, struct labels *labels);
void data_objects_deinit(struct data_objects *objects);
// 0 if the entry is not about data.
uint32_t data_object_of(struct data_objects *objects, const struct entry *entry);
// "heap", "static", "stack", "file", "unknown" or "unresolved".
const char *data_object_kind(const struct data_objects *objects, uint32_t id);
// Such as "load_prices (prices.c:31)", "orders", or "frame of main, thread 12".
const char *data_object_name(struct data_objects *objects, uint32_t id);
// The function that allocated it, or the name of a variable or file; for selection.
const char *data_object_short_name(struct data_objects *objects, uint32_t id);
// Replaces the names with its allocation's context, outermost first; with none if it is no heap
// object.
void data_object_context(const struct data_objects *objects, uint32_t id, name_vec *names);
// The size of a variable, or 0.
uint64_t data_object_size(const struct data_objects *objects, uint32_t id);
// The string that follows a variable's name to give the entry's field, or 0.
uint32_t entry_field(const struct profile *profile, const struct entry *entry);
