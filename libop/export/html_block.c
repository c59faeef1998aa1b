// SPDX-License-Identifier: GPL-2.0-or-later
/* How data gets into the page, and how much of it. */
#include <libdeflate.h>
#include <math.h>

#include "libop/export/html.h"

enum { MOST_NODES = 2000000, COMPRESSION_LEVEL = 1 };

void html_block_begin(struct html_block *block)
{
	block->out = open_memstream(&block->text, &block->size);
	if (!block->out)
		xmalloc_failed(BUFSIZ);
}

void html_block_end(struct html_block *block, const char *name, FILE *page)
{
	if (fclose(block->out))
		xmalloc_failed(block->size);
	fprintf(page, "<script type=\"application/json\" id=\"block-%s\">\n", name);
	// Only '<' can end a script element, and JSON has it only in strings.
	for (char *rest = block->text; rest;) {
		fputs(strsep(&rest, "<"), page);
		fputs(rest ? "\\u003c" : "</script>\n", page);
	}
	free(block->text);
}

static char *base64_from_bytes(const uint8_t *bytes, size_t size)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	char *text = xmalloc(size / 3 * 4 + 5), *at = text;
	for (size_t i = 0; i < size; i += 3) {
		size_t count = MIN(size - i, 3);
		uint32_t group = __builtin_bswap32(load_uint(bytes + i, count));
		for (size_t digit = 0; digit < 4; digit++, group <<= 6)
			*at++ = digit <= count ? digits[group >> 26] : '=';
	}
	*at = 0;
	return text;
}

void html_column_write(struct html_column *column, struct table *table, const char *name)
{
	struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(COMPRESSION_LEVEL);
	if (!compressor)
		xmalloc_failed(BUFSIZ);
	vec_reserve(&column->bytes, 1);
	size_t room = libdeflate_zlib_compress_bound(compressor, column->bytes.count);
	autofree uint8_t *packed = xmalloc(room);
	size_t size = libdeflate_zlib_compress(compressor, column->bytes.at, column->bytes.count,
					       packed, room);
	libdeflate_free_compressor(compressor);
	autofree char *text = base64_from_bytes(packed, size);
	table_text(table, name, text);
	vec_free(&column->bytes);
	column->last = 0;
}

double html_least_share(const struct view *view, const double *shares, size_t count)
{
	if (view->threshold_given || count <= MOST_NODES)
		return view->threshold;
	// Bin k has the shares from 2^(k-1-ONE) to below 2^(k-ONE).
	enum { BINS = 96, ONE = 64 };
	size_t bins[BINS] = {0}, left = 0;
	for (size_t i = 0; i < count; i++) {
		if (shares[i] <= 0)
			continue;
		bins[MAX(MIN(ilogb(shares[i]) + 1 + ONE, BINS - 1), 0)]++;
		left++;
	}
	int bin = 0;
	while (left > MOST_NODES)
		left -= bins[bin++];
	return bin ? ldexp(1, bin - 1 - ONE) : 0;
}

void html_write_pruning(struct table *table, bool is_pruned, double least_share)
{
	autofree char *text = format_text("%.3g", least_share);
	table_text(table, "pruned_below_percent", is_pruned ? text : NULL);
}

void html_write_selection(struct table *table, const struct query *query)
{
	const char *command;
	table_open_list(table, "commands");
	for (uint32_t at = 0; (command = profile_next_fact(query->profile, FACT_COMMAND, &at));)
		table_text(table, NULL, command);
	table_close(table);
	autostrings string_vec words = {0};
	view_selection(query, &words);
	table_strings(table, "selection", &words);
}

void html_write_series(struct table *table, const struct series *series)
{
	uint32_t flags = series->metric.flags;
	autofree char *caveat = event_times_mark(&series->times);
	table_text(table, "name", series->name);
	table_text(table, "unit",
		   flags & METRIC_NANOSECONDS ? "nanoseconds"
		   : flags & METRIC_BYTES     ? "bytes"
					      : "events");
	table_flag(table, "sampled", series->is_sampled);
	table_number(table, "samples", series->total.samples);
	table_number(table, "weight", series->total.weight);
	table_real(table, "incomplete_percent", series_incomplete_percent(series));
	table_text(table, "caveat", caveat);
	table_flag(table, "user_only", flags & METRIC_USER_ONLY);
}
