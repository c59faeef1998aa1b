// SPDX-License-Identifier: GPL-2.0-or-later
/* Annotated source: whole files, with costs in the margin and totals after the lines. */
#include "libop/annotate/marks.h"
#include "libop/annotate/mirror.h"
#include "libop/annotate/page.h"

#define SUBJECT "Output annotated source file with samples\n"

// The marks that are yet to be written.
struct pending {
	const struct mark *const *at, *const *end;
};

static bool is_next(const struct pending *pending, uint32_t line, enum mark_kind kind)
{
	return pending->at < pending->end && (*pending->at)->key.line == line &&
	       (*pending->at)->key.kind == kind;
}

// One comment for the line's marks of one kind.
static void write_totals(const struct page *page, struct pending *pending, uint32_t line,
			 enum mark_kind kind)
{
	static const char *const openings[] = {
		[MARK_FUNCTION] = "", [MARK_INLINED] = "inlined ", [MARK_CALL] = "inlines "};
	const struct mark *const *first = pending->at;
	while (is_next(pending, line, kind))
		pending->at++;
	if (pending->at == first)
		return;
	bool several = pending->at - first > 1;
	autofree struct amount *sum = xcalloc(page->widths.count, sizeof(*sum));
	page_tint(page, TINT_COMMENT);
	fprintf(page->out, " /* %s", openings[kind]);
	for (const struct mark *const *mark = first; mark < pending->at; mark++) {
		struct labels *labels = page->query->labels;
		fputs(mark == first ? "" : ", ", page->out);
		page_text(page, (kind == MARK_FUNCTION ? label_symbol
						       : label_plain)(labels, (*mark)->function));
		fputs(several || kind == MARK_CALL ? " " : " total: ", page->out);
		page_amounts(page, (*mark)->amounts);
		amounts_add(sum, (*mark)->amounts, page->widths.count);
	}
	// Inlined functions may lie within each other, and so have no sum.
	if (several && kind == MARK_FUNCTION) {
		fputs(", total: ", page->out);
		page_amounts(page, sum);
	}
	fputs(" */", page->out);
	page_tint(page, TINT_NONE);
}

static void write_line(const struct page *page, struct pending *pending, uint32_t line,
		       const char *text)
{
	page_margin(page, is_next(pending, line, MARK_LINE) ? (*pending->at++)->amounts : NULL);
	page_text(page, text);
	for (enum mark_kind kind = MARK_FUNCTION; kind <= MARK_CALL; kind++)
		write_totals(page, pending, line, kind);
	fputc('\n', page->out);
}

static void write_lines(const struct page *page, const struct marked_file *file,
			const struct source_file *source)
{
	struct pending pending = {file->marks.at, file->marks.at + file->marks.count};
	while (pending.at < pending.end && !(*pending.at)->key.line)
		pending.at++;
	uint32_t reach = page->annotation->context, marked = 0, written = 0;
	for (uint32_t line = 1; line <= source->lines.count; line++) {
		uint32_t next = pending.at < pending.end ? (*pending.at)->key.line : UINT32_MAX;
		marked = next == line ? line : marked;
		if (reach && next - line >= reach && (!marked || line - marked >= reach))
			continue;
		if (written + 1 != line)
			page_line(page, TINT_COMMENT, "/* line %u */", line);
		write_line(page, &pending, line, source->lines.at[line - 1]);
		written = line;
	}
	while (pending.at < pending.end) {
		uint32_t line = (*pending.at)->key.line;
		autofree char *text = format_text("<line %u is past the end of the file>", line);
		write_line(page, &pending, line, text);
	}
}

// The functions that have no line to stand on: all of them, if there is no text.
static void write_functions(const struct page *page, const struct marked_file *file, bool all)
{
	vec_each (mark, &file->marks) {
		struct mark_key key = (*mark)->key;
		if ((key.kind == MARK_FUNCTION || key.kind == MARK_INLINED) && (all || !key.line))
			write_line(page, &(struct pending){mark, mark + 1}, key.line, "");
	}
}

static void write_file_total(const struct page *page, const struct marked_file *file,
			     const struct source_file *source)
{
	fputs("/* \n * Total samples for file : \"", page->out);
	page_text(page, file->path);
	fputs("\"\n * \n * ", page->out);
	page_amounts(page, file->own->amounts);
	if (source->problem || source->doubt) {
		autofree char *caveat = page_caveat(source);
		fprintf(page->out, "\n * \n * Warning: this file %s", caveat);
	}
	fputs("\n */\n\n", page->out);
	const struct mark *first = file->marks.at[0];
	if (first->key.kind == MARK_LINE && !first->key.line) {
		fputs("<credited to line zero> ", page->out);
		page_margin(page, first->amounts);
	}
	fputc('\n', page->out);
	write_functions(page, file, source->problem);
}

static void write_heading(const struct page *page)
{
	double threshold = page->annotation->view.threshold;
	autofree char *subject =
		threshold ? format_text(
				    SUBJECT
				    "Output files where samples count reach %g%% of the samples\n",
				    threshold)
			  : xstrdup(SUBJECT "Output all files\n");
	page_heading(page, subject);
}

// The comments follow the lines, which so keep their numbers.
static struct error *save_file(struct page page, struct mirror *mirror,
			       const struct marked_file *file, const struct source_file *source)
{
	autofree char *text = NULL;
	size_t size;
	page.out = open_memstream(&text, &size);
	if (!page.out)
		xmalloc_failed(BUFSIZ);
	if (!source->problem)
		write_lines(&page, file, source);
	write_file_total(&page, file, source);
	write_heading(&page);
	if (fclose(page.out) != 0)
		xmalloc_failed(size);
	return mirror_write(mirror, file->path, text, size);
}

// Of the ways that the session spells the file's path, the one that can be trusted least.
static const struct source_file *find_source(struct sources *sources,
					     const struct marked_file *file)
{
	const struct source_file *worst = NULL;
	vec_each (spelling, &file->spellings) {
		const struct source_file *source = sources_get(sources, *spelling);
		if (!worst || source->problem || (source->doubt && !worst->problem))
			worst = source;
	}
	return worst;
}

static bool is_wanted(const struct page *page, const struct marked_file *file)
{
	const struct annotation *annotation = page->annotation;
	return page_share(page, file->through->amounts) >= annotation->view.threshold &&
	       (!annotation->included_files.count ||
		globs_match_path(&annotation->included_files, file->path)) &&
	       !(annotation->excluded_files.count &&
		 globs_match_path(&annotation->excluded_files, file->path));
}

static void warn_unplaced(const struct page *page, const struct marks *marks)
{
	vec_each (row, &marks->unplaced.rows) {
		const struct profile *profile = page->query->profile;
		const struct image_row *image = profile_image(profile, (*row)->key.image);
		const char *cause = image->problem ? profile_string(profile, image->problem)
						   : original_absence(image->kind);
		if (page_share(page, (*row)->amounts) >= page->annotation->view.threshold)
			page_warn_image(
				page, *row, "has no source lines: %s",
				cause ? cause
				      : "that code had no debug information when it was recorded; --assembly needs none");
	}
}

struct error *annotate_source(const struct annotation *annotation, const struct query *query,
			      string_vec *warnings)
{
	cleanup(page_deinit) struct page page;
	cleanup(marks_deinit) struct marks marks;
	cleanup(sources_deinit) struct sources sources;
	cleanup(mirror_close) struct mirror mirror = {0};
	page_init(&page, annotation, query, warnings);
	marks_init(&marks, query, annotation->charges_calls);
	sources_init(&sources, query->profile, annotation->view.paths);
	warn_unplaced(&page, &marks);
	if (!marks.files.count)
		return error_new(
			"none of the selected code has source lines; build it with -g or install its debug files and record again, or use --assembly");
	size_t shown = 0;
	vec_each (file, &marks.files) {
		if (!is_wanted(&page, file))
			continue;
		if (!shown++ && annotation->directory)
			TRY(mirror_open(&mirror, annotation->directory, "\n * " SUBJECT,
					query->reader->is_private));
		const struct source_file *source = find_source(&sources, file);
		if (source->problem || source->doubt)
			page_warn_source(&page, file->path, source);
		if (annotation->directory) {
			TRY(save_file(page, &mirror, file, source));
			continue;
		}
		if (shown == 1)
			write_heading(&page);
		write_file_total(&page, file, source);
		if (!source->problem)
			write_lines(&page, file, source);
	}
	return shown ? NULL
		     : error_new(
			       "no source file passes --threshold, --include-file and --exclude-file; the costliest is %s",
			       marks.files.at->path);
}
