// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Reads parts into one profile. Tables are loaded at once; entries are streamed, as often as is
 * wanted, and always the same ones even if a part is still growing.
 */
#pragma once

#include "libop/profile/part.h"

struct reader_part;

struct reader {
	struct profile profile;
	struct time_range times; // entries at other times are left out
	VEC(struct reader_part *) parts;
	string_vec damage; // what could not be read, as sentences
	char *unfinished;  // the first part that has no end, and no writer; or NULL
	bool is_private;   // some part is for its owner alone
	uid_t owner;	   // the first but root who owns a part, or 0
	struct map builds; // of the ranks' parts: see struct translation
	ZSTD_DCtx *zstd;
};

void reader_init(struct reader *reader, struct time_range times);
void reader_deinit(struct reader *reader);
// Add parts, or all those of a session; then call profile_index.
struct error *reader_add_part(struct reader *reader, const char *path);
struct error *reader_add_session(struct reader *reader, const char *directory);

const char *reader_part_path(const struct reader *reader, size_t position);
// Adds what could not be read so far, as sentences.
void reader_list_losses(const struct reader *reader, string_vec *notes);

typedef void (*entries_fn)(void *context, const struct entry *entries, size_t count);

void reader_scan(struct reader *reader, entries_fn visit, void *context);
