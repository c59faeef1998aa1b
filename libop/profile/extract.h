// SPDX-License-Identifier: GPL-2.0-or-later
/* Writes chosen entries of a profile as a part, which holds only the rows that they lead to. */
#pragma once
#include "libop/profile/part.h"

struct extract {
	const struct profile *from; // indexed
	struct profile profile;
	id_vec ids[TABLES];	// by row of `from`
	struct strtab left_out; // names; made for the first fact
	entry_vec entries;
	struct written written;
	struct part_writer *part; // NULL to write nothing
	struct error *failure;
};

void extract_init(struct extract *extract, const struct profile *from, struct part_writer *part);
void extract_deinit(struct extract *extract);
// Metrics keep the order in which they are first added or met.
void extract_add_metric(struct extract *extract, uint32_t metric);
void extract_add(void *extract, const struct entry *entry);
// Adds a fact, unless it is about a file, process or host that no entry so far has led to.
void extract_add_fact(struct extract *extract, uint32_t fact);
// Ends the part.
struct error *extract_finish(struct extract *extract);
