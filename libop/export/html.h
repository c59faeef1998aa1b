// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The HTML report is a fixed page (page/) followed by blocks of JSON, which its script finds by
 * name. page/types.d.ts describes them. Text from a session is only ever inside a block.
 *
 * Most blocks are a view's own JSON, which the page only draws. The block "profile" is different,
 * since the reader can select threads and times in it: see html_samples.h.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/report/view.h"

// All that comes before the blocks. The build makes it from page/.
extern const char html_page[];

// Holds what is written to `out` until the block ends. It must not move meanwhile.
struct html_block {
	FILE *out;
	char *text;
	size_t size;
};

void html_block_begin(struct html_block *block);
void html_block_end(struct html_block *block, const char *name, FILE *page);

// A long list of integers, stored as the base64 of the deflated zigzag LEB128 of their differences.
struct html_column {
	byte_vec bytes;
	uint64_t last;
};

static inline void html_column_add(struct html_column *column, uint64_t value)
{
	uint64_t step = value - column->last;
	bytes_put_varint(&column->bytes, step << 1 ^ -(step >> 63));
	column->last = value;
}

// Writes the column as a field, and leaves it empty.
void html_column_write(struct html_column *column, struct table *table, const char *name);

/*
 * The least share that a node of a tree needs to be in the page: what -t says, or else as little as
 * a browser can bear. Shares are percentages, and none exceeds its parent's.
 */
double html_least_share(const struct view *view, const double *shares, size_t count);
// Writes the field that tells the page of that.
void html_write_pruning(struct table *table, bool is_pruned, double least_share);

// Writes the fields "commands" and "selection": what was recorded, and which part of it is shown.
void html_write_selection(struct table *table, const struct query *query);
// Writes the fields that say what a series is, and how much there is of it.
void html_write_series(struct table *table, const struct series *series);

// Each of these writes one block.
struct error *html_write_profile(const struct view *view, const struct query *query);
struct error *html_write_difference(const struct view *view, const struct query *query);

// Writes the field "files": the text of the functions that have these locations of the profile.
void html_write_sources(const struct view *view, const struct profile *profile,
			const id_vec *locations, struct table *table);
