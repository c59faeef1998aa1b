// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/annotate/interleave.h"

enum { MOST_CONTEXT = 5 }; // lines without code of their own that are shown before one with it

void interleaver_init(struct interleaver *interleaver, struct page *page)
{
	*interleaver = (struct interleaver){.page = page};
	sources_init(&interleaver->sources, page->query->profile, page->annotation->view.paths);
}

void interleaver_deinit(struct interleaver *interleaver)
{
	sources_deinit(&interleaver->sources);
	map_free(&interleaver->warned);
	map_free(&interleaver->furthest);
	vec_free(&interleaver->last);
}

void interleaver_begin_binary(struct interleaver *interleaver, const struct binary *binary)
{
	const struct annotation *annotation = interleaver->page->annotation;
	interleaver->binary = binary;
	interleaver->found_lines = false;
	if (annotation->with_source || annotation->with_positions)
		interleaver->resolver = resolver_create(binary->image, &binary->search, NULL);
}

void interleaver_end_binary(struct interleaver *interleaver, const struct row *row)
{
	if (!interleaver->resolver)
		return;
	const char *shortfall =
		resolver_changed(interleaver->resolver)
			? "its debug information was overwritten while it was being read"
			: resolver_shortfall(interleaver->resolver);
	if (shortfall)
		page_warn_image(interleaver->page, row, "lacks some source: %s", shortfall);
	else if (!interleaver->found_lines)
		page_warn_image(interleaver->page, row,
				"is listed without source: that code has no debug information");
	resolver_destroy(take(interleaver->resolver));
	map_free(&interleaver->paths);
}

void interleaver_begin_function(struct interleaver *interleaver)
{
	interleaver->last.count = 0;
	interleaver->is_outdated = interleaver->resolver && resolver_changed(interleaver->resolver);
	map_free(&interleaver->furthest);
}

// As a string of the profile, or 0.
static uint32_t path_of(struct interleaver *interleaver, const struct source_position *position)
{
	uint32_t id = map_get(&interleaver->paths, (uintptr_t)position->file);
	if (id || !position->file)
		return id;
	autofree char *path = source_path(position);
	id = strtab_add(&interleaver->page->query->profile->strings, path);
	if (id)
		map_put(&interleaver->paths, (uintptr_t)position->file, id);
	return id;
}

static bool same_line(const struct source_position *a, const struct source_position *b)
{
	return a->line == b->line &&
	       (a->file == b->file || (a->file && b->file && equal(a->file, b->file)));
}

static bool same_calls(const source_frames *a, const source_frames *b)
{
	bool same = a->count == b->count;
	for (size_t i = 1; same && i < a->count; i++)
		same = a->at[i - 1].function == b->at[i - 1].function &&
		       same_line(&a->at[i].at, &b->at[i].at);
	return same;
}

// "inner, inlined in middle at a.c:12, in outer at a.c:17", or "in outer" on the way back.
static void write_calls(const struct interleaver *interleaver, const source_frames *frames)
{
	enum demangle style =
		interleaver->binary->style == DEMANGLE_NONE ? DEMANGLE_NONE : DEMANGLE_PLAIN;
	autostrings string_vec parts = {0};
	vec_each (frame, frames) {
		autofree char *name =
			demangle(frame->function ? frame->function : "[unknown]", style);
		if (frame == frames->at)
			strings_add(&parts, "%s%s", frames->count > 1 ? "" : "back in ", name);
		else
			strings_add(&parts, "%sin %s at %s:%u",
				    frame == frames->at + 1 ? "inlined " : "", name,
				    frame->at.file ? lbasename(frame->at.file) : "?",
				    frame->at.line);
	}
	autofree char *text = strings_join(&parts, ", ");
	page_line(interleaver->page, TINT_COMMENT, "/* %s */", text);
}

// NULL if it has no text to show. The first use of a file says what is amiss with it.
static const struct source_file *open_source(struct interleaver *interleaver, uint32_t path)
{
	const struct source_file *file = sources_get(&interleaver->sources, path);
	const char *name = profile_string(interleaver->page->query->profile, path);
	// A recording notes only the files that it has samples in; others go by their place and
	// age.
	bool doubted =
		file->doubt && (file->is_checked || *name != '/' || !equal(file->path, name) ||
				file->text.mtime_ns > interleaver->binary->image->mtime_ns);
	if ((file->problem || doubted) && !map_put(&interleaver->warned, path, 1)) {
		autofree char *caveat = page_caveat(file);
		page_line(interleaver->page, TINT_COMMENT, "/* Warning: %s %s */", name, caveat);
		page_warn_source(interleaver->page, name, file);
	}
	return file->problem ? NULL : file;
}

static void write_source(struct interleaver *interleaver, const struct source_frame *frame)
{
	const struct page *page = interleaver->page;
	uint32_t path = path_of(interleaver, &frame->at), line = frame->at.line;
	if (!path || !line)
		return;
	interleaver->found_lines = true;
	const struct source_file *file =
		page->annotation->with_source ? open_source(interleaver, path) : NULL;
	bool has_text = file && line <= file->lines.count;
	if (!has_text || page->annotation->with_positions)
		page_line(page, TINT_COMMENT, "%s:%u", profile_string(page->query->profile, path),
			  line);
	if (!has_text)
		return;
	// What lies between the last line shown, or the function's head, and this one.
	uint32_t furthest = map_get(&interleaver->furthest, path), first = furthest + 1;
	if (path_of(interleaver, &frame->declared) == path)
		first = MAX(first, frame->declared.line);
	if (first > line || line - first > MOST_CONTEXT)
		first = line;
	for (; first <= line; first++)
		page_line(page, TINT_SOURCE, "%s", file->lines.at[first - 1]);
	map_put(&interleaver->furthest, path, MAX(furthest, line));
}

void interleaver_write(struct interleaver *interleaver, uint64_t address)
{
	if (!interleaver->resolver || interleaver->is_outdated)
		return;
	const source_frames *frames = &resolver_lookup(interleaver->resolver, address)->frames;
	source_frames *last = &interleaver->last;
	if (!frames->count)
		return;
	bool moved = !same_calls(frames, last);
	if (moved && (frames->count > 1 || last->count > 1))
		write_calls(interleaver, frames);
	if (moved || !same_line(&frames->at->at, &last->at->at))
		write_source(interleaver, frames->at);
	vec_copy(last, frames);
}
