// SPDX-License-Identifier: GPL-2.0-or-later
/* What annotated source and assembly share: the margin of costs, the heading, and warnings. */
#pragma once

#include "libop/annotate/annotate.h"

struct page {
	FILE *out;
	const struct annotation *annotation;
	const struct query *query;
	id_vec widths; // of each column's counts
	int margin_width;
	string_vec *warnings;
	size_t doubted_sources;
};

// Amounts are one for each column of the query.

void page_init(struct page *page, const struct annotation *annotation, const struct query *query,
	       string_vec *warnings);
void page_deinit(struct page *page);

// The largest share that the amounts have of a column, in percent.
double page_share(const struct page *page, const struct amount *amounts);
// Text that came from outside. Tabs stay.
void page_text(const struct page *page, const char *text);
void page_amounts(const struct page *page, const struct amount *amounts);
// Begins a line with the amounts, or blank if they are NULL, and a colon.
void page_margin(const struct page *page, const struct amount *amounts);

enum tint { TINT_NONE, TINT_COMMENT, TINT_SOURCE, TINT_WARM, TINT_HOT };

// For what follows, if the page is in colour.
void page_tint(const struct page *page, enum tint tint);
// A whole line without costs.
void page_line(const struct page *page, enum tint tint, const char *format, ...) printf_like(3, 4);
// The comment that says what was asked for and recorded. `subject` is whole lines.
void page_heading(const struct page *page, const char *subject);

// Warns that an image's costs are not shown: "IMAGE (12.5% of EVENT) " and the rest.
void page_warn_image(const struct page *page, const struct row *row, const char *format, ...)
	printf_like(3, 4);
// What a reader must know of a source file that has a problem or a doubt.
char *page_caveat(const struct source_file *file);
// Warns of that, for the first few files.
void page_warn_source(struct page *page, const char *path, const struct source_file *file);
