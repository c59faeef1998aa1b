// SPDX-License-Identifier: GPL-2.0-or-later
/* The contents of a chunk: rows of tables, stored column by column. See doc/session-format.md. */
#pragma once

#include "libop/base/bytes.h"
#include "libop/base/map.h"
#include "libop/profile/profile.h"

// How many rows of each table of a profile have been written. Zeroed: none.
struct written {
	uint32_t rows[TABLES];
};

// Encodes the rows that are new since `written`, and advances it. False if there are none.
bool codec_encode_tables(const struct profile *profile, struct written *written, byte_vec *out);
void codec_encode_entries(const struct entry *entries, size_t count, byte_vec *out);

// The ids that a part's rows have in the profile that they are read into. Zeroed: no rows yet.
struct translation {
	id_vec ids[TABLES];
	struct map
		*builds; // unless NULL, files of one build ID are one image, which this remembers
};

void translation_free(struct translation *translation);

// Adds the rows to the profile, or replaces *entries with them. False if the bytes are malformed.
bool codec_decode(struct cursor bytes, struct translation *translation, struct profile *profile,
		  entry_vec *entries);
