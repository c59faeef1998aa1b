// SPDX-License-Identifier: GPL-2.0-or-later
/* Encodes and writes entries on a thread of its own, for sources that make them at full speed. */
#pragma once

#include "libop/profile/part.h"

struct scribe;

struct error *scribe_create(struct scribe **ret);
// Finishes what it was given first.
void scribe_destroy(struct scribe *scribe);
/*
 * Takes the entries, once those before them are written, and leaves the list empty. With `wait`
 * it returns when these are written too. The error is that of any write since the last call.
 */
struct error *scribe_write(struct scribe *scribe, struct part_writer *part, entry_vec *entries,
			   bool wait);
