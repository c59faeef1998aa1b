// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/annotate/page.h"

#include <inttypes.h>

#include "libop/base/text.h"

enum { COUNT_WIDTH = 6, PERCENT_WIDTH = 7, MOST_SOURCE_WARNINGS = 8 };

#define HOT_PERCENT 5.0
#define WARM_PERCENT 0.5

// What is measured whole, such as live bytes, has a weight and no samples.
static bool counts_weight(const struct query *query, size_t column)
{
	return !query->columns.at[column].total.samples && query->columns.at[column].total.weight;
}

static uint64_t count_of(const struct query *query, size_t column, struct amount amount)
{
	return counts_weight(query, column) ? amount.weight : amount.samples;
}

void page_init(struct page *page, const struct annotation *annotation, const struct query *query,
	       string_vec *warnings)
{
	*page = (struct page){.out = annotation->view.out,
			      .annotation = annotation,
			      .query = query,
			      .warnings = warnings};
	// Counts too long for OProfile's columns widen them, and never touch the share before.
	for (size_t i = 0; i < query->columns.count; i++) {
		int digits = snprintf(NULL, 0, "%" PRIu64,
				      count_of(query, i, query->columns.at[i].total));
		vec_push(&page->widths, MAX(digits + (i > 0), COUNT_WIDTH));
		page->margin_width += (int)page->widths.at[i] + 1 + PERCENT_WIDTH + (i ? 2 : 1);
	}
}

void page_deinit(struct page *page)
{
	vec_free(&page->widths);
}

static double column_share(const struct page *page, const struct amount *amounts, size_t column)
{
	return percent_of(amounts[column].weight, page->query->columns.at[column].total.weight);
}

double page_share(const struct page *page, const struct amount *amounts)
{
	double most = 0;
	for (size_t i = 0; i < page->widths.count; i++)
		most = MAX(most, column_share(page, amounts, i));
	return most;
}

void page_text(const struct page *page, const char *text)
{
	autofree char *copy = xstrdup(text);
	for (char *rest = copy; rest;) {
		text_write(page->out, strsep(&rest, "\t"), ESCAPE_TERMINAL);
		if (rest)
			fputc_unlocked('\t', page->out);
	}
}

void page_tint(const struct page *page, enum tint tint)
{
	static const char *const codes[] = {[TINT_NONE] = "\033[0m",
					    [TINT_COMMENT] = "\033[36m",
					    [TINT_SOURCE] = "\033[1m",
					    [TINT_WARM] = "\033[33m",
					    [TINT_HOT] = "\033[1;31m"};
	if (page->annotation->colour)
		fputs(codes[tint], page->out);
}

static void write_amounts(const struct page *page, const struct amount *amounts, bool by_heat)
{
	for (size_t i = 0; i < page->widths.count; i++) {
		double share = column_share(page, amounts, i);
		bool tinted = by_heat && share >= WARM_PERCENT;
		char percent[16];
		view_percent(percent, share);
		if (tinted)
			page_tint(page, share >= HOT_PERCENT ? TINT_HOT : TINT_WARM);
		fprintf(page->out, "%*" PRIu64 " %s", (int)page->widths.at[i],
			count_of(page->query, i, amounts[i]), percent);
		if (tinted)
			page_tint(page, TINT_NONE);
	}
}

void page_amounts(const struct page *page, const struct amount *amounts)
{
	write_amounts(page, amounts, false);
}

void page_margin(const struct page *page, const struct amount *amounts)
{
	if (amounts)
		write_amounts(page, amounts, true);
	fprintf(page->out, "%*s:", amounts ? 2 * (int)page->widths.count - 1 : page->margin_width,
		"");
}

void page_line(const struct page *page, enum tint tint, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *text = format_text_list(format, arguments);
	va_end(arguments);
	page_margin(page, NULL);
	if (tint)
		page_tint(page, tint);
	page_text(page, text);
	if (tint)
		page_tint(page, TINT_NONE);
	fputc('\n', page->out);
}

void page_heading(const struct page *page, const char *subject)
{
	autofree char *text = NULL;
	size_t size;
	struct view inside = {.out = open_memstream(&text, &size)};
	if (!inside.out)
		xmalloc_failed(BUFSIZ);
	fputs("Command line: ", inside.out);
	view_put(&inside, page->annotation->command_line);
	fprintf(inside.out, "\n\nInterpretation of command line:\n%s", subject);
	if (page->annotation->charges_calls)
		fputs("Charge libraries and the kernel to the program's calls into them\n",
		      inside.out);
	for (size_t i = 0; i < page->widths.count; i++) {
		uint32_t flags = query_shown(page->query, page->query->columns.at[i].of.series)
					 ->metric.flags;
		if (counts_weight(page->query, i))
			fprintf(inside.out, "Column %zu counts %s, and not samples\n", i + 1,
				flags & METRIC_BYTES	     ? "bytes"
				: flags & METRIC_NANOSECONDS ? "nanoseconds"
							     : "events");
	}
	fputc('\n', inside.out);
	view_write_header(&inside, page->query);
	fclose(inside.out);
	fputs("/* \n", page->out);
	for (char *rest = text; rest && *rest;)
		fprintf(page->out, " * %s\n", strsep(&rest, "\n"));
	fputs(" */\n", page->out);
}

void page_warn_image(const struct page *page, const struct row *row, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *rest = format_text_list(format, arguments);
	va_end(arguments);
	const struct query *query = page->query;
	size_t column = 0;
	for (size_t i = 1; i < query->columns.count; i++)
		if (column_share(page, row->amounts, i) > column_share(page, row->amounts, column))
			column = i;
	autofree char *label = query_column_label(query, column);
	strings_add(
		page->warnings, "%s (%.3g%% of %s) %s",
		profile_string(query->profile, profile_image(query->profile, row->key.image)->path),
		column_share(page, row->amounts, column), label, rest);
}

char *page_caveat(const struct source_file *file)
{
	return file->problem ? format_text("is not shown: %s", file->problem)
			     : format_text("may not be what was compiled: %s", file->doubt);
}

void page_warn_source(struct page *page, const char *path, const struct source_file *file)
{
	autofree char *caveat = page_caveat(file);
	if (++page->doubted_sources <= MOST_SOURCE_WARNINGS)
		strings_add(page->warnings, "%s %s%s", path, caveat,
			    file->problem && page->doubted_sources == 1
				    ? "; --search-dirs finds a copy of what was recorded elsewhere"
				    : "");
	else if (page->doubted_sources == MOST_SOURCE_WARNINGS + 1)
		strings_add(page->warnings,
			    "more source files are missing or in doubt; the listing marks each");
}
