// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/originals.h"

#include <errno.h>

struct recorded_source {
	uint64_t fingerprint;
	bool is_newer;	// than its binary
	bool is_varied; // the session's runs had different versions
};

const char *original_absence(enum image_kind kind)
{
	switch (kind) {
	case IMAGE_FILE:
		return NULL;
	case IMAGE_KERNEL:
		return "it is the kernel, of which a session has only the names of functions unless 'operf --vmlinux' recorded it";
	case IMAGE_ANONYMOUS:
		return "its code was generated at run time (JIT), and a session has no copy of that";
	default:
		return "its code is not in a file";
	}
}

struct image *original_binary(const struct profile *profile, uint32_t image,
			      const struct original_paths *paths)
{
	const struct image_row *row = profile_image(profile, image);
	struct mapped_file mapped = {.path = profile_string(profile, row->path),
				     .build_id = profile_string(profile, row->build_id),
				     .start = UINT64_MAX,
				     .origin = ORIGIN_SELF,
				     .size_on_disk = row->size,
				     .mtime_ns = row->mtime_ns};
	if (row->kind == IMAGE_FILE && !row->problem) {
		struct image *found = image_locate(&mapped, &paths->binaries);
		if (found->problem && equal(mapped.path, "[vdso]"))
			found->problem = reconcat(found->problem,
						  "this kernel's is not the one that ran", NULL);
		return found;
	}
	struct image *none = image_create(row->kind, mapped.path);
	none->problem = row->kind == IMAGE_FILE
				? format_text("it could not be read during the recording (%s)",
					      profile_string(profile, row->problem))
				: xstrdup(original_absence(row->kind));
	return none;
}

void sources_init(struct sources *sources, const struct profile *profile,
		  const struct original_paths *paths)
{
	*sources = (struct sources){.profile = profile, .paths = paths};
	strtab_init(&sources->recorded);
	vec_extend(&sources->versions, 1);
	const char *fact;
	for (uint32_t position = 0; (fact = profile_next_fact(profile, FACT_SOURCE, &position));) {
		char *rest;
		uint64_t fingerprint = strtoull(fact, &rest, 16);
		uint32_t id = strtab_add(&sources->recorded, rest + (*rest != 0));
		if (id == sources->versions.count)
			vec_push(&sources->versions, {.fingerprint = fingerprint});
		sources->versions.at[id].is_newer |= *rest == '>';
		sources->versions.at[id].is_varied |=
			sources->versions.at[id].fingerprint != fingerprint;
	}
}

void sources_deinit(struct sources *sources)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&sources->files, slot));) {
		struct source_file *file = slot->pointer;
		free(file->path);
		free(file->problem);
		free(file->doubt);
		source_text_free(&file->text);
		vec_free(&file->lines);
		free(file);
	}
	map_free(&sources->files);
	vec_free(&sources->versions);
	strtab_deinit(&sources->recorded);
}

static void list_places(const struct original_paths *paths, const char *path, string_vec *places)
{
	const char *relative = path;
	vec_each (base, &paths->base_directories)
		if (relative == path && starts_with(path, *base) &&
		    (ends_with(*base, "/") || path[strlen(*base)] == '/'))
			relative += strlen(*base);
	if (paths->binaries.root)
		strings_add(places, "%s/%s", paths->binaries.root, path);
	vec_each (directory, &paths->search_directories)
		strings_add(places, "%s/%s", *directory, relative + (*relative == '/'));
	strings_add(places, "%s", path);
	vec_each (directory, &paths->search_directories)
		strings_add(places, "%s/%s", *directory, lbasename(path));
}

static void split_lines(struct source_file *file)
{
	char *at = (char *)file->text.bytes.at, *end = at + file->text.bytes.count;
	while (at < end) {
		char *stop = memchr(at, '\n', end - at);
		stop = stop ? stop : end;
		// Compilers take a NUL for white space.
		for (char *nul = at; (nul = memchr(nul, 0, stop - nul));)
			*nul = ' ';
		*stop = 0;
		vec_push(&file->lines, at);
		at = stop + 1;
	}
}

// NULL once the file has its path and text.
static const char *find_text(struct source_file *file, const struct original_paths *paths,
			     const char *path, const struct recorded_source *recorded)
{
	if (recorded && recorded->is_varied)
		return "it changed between the session's runs";
	autostrings string_vec places = {0};
	list_places(paths, path, &places);
	bool saw_other = false;
	int cause = ENOENT;
	vec_each (place, &places) {
		if (!source_text_read(ORIGIN_SELF, *place, &file->text)) {
			cause = errno == ENOENT || errno == ENOTDIR ? cause : errno;
		} else if (recorded && recorded->fingerprint != file->text.fingerprint) {
			saw_other = true;
		} else {
			file->path = take(*place);
			return NULL;
		}
	}
	source_text_free(&file->text);
	return saw_other	 ? "it has changed since the recording"
	       : cause == ENODEV ? "it is not a regular file"
				 : strerror(cause);
}

static void find_file(struct source_file *file, const struct original_paths *paths,
		      const char *path, const struct recorded_source *recorded)
{
	const char *problem = find_text(file, paths, path, recorded);
	if (problem) {
		file->problem = xstrdup(problem);
		return;
	}
	file->is_checked = recorded;
	if (!recorded)
		file->doubt =
			xstrdup("the recording did not see it, so its version cannot be checked");
	else if (recorded->is_newer)
		file->doubt = xstrdup("it is more recent than the binary");
	split_lines(file);
}

const struct source_file *sources_get(struct sources *sources, uint32_t path)
{
	struct source_file *file = map_get_pointer(&sources->files, path);
	if (file)
		return file;
	file = xcalloc(1, sizeof(*file));
	map_put_pointer(&sources->files, path, file);
	const char *text = profile_string(sources->profile, path);
	uint32_t id = strtab_add(&sources->recorded, text);
	find_file(file, sources->paths, text,
		  id && id < sources->versions.count ? &sources->versions.at[id] : NULL);
	return file;
}
