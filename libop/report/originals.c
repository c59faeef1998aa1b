// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/originals.h"

#include <errno.h>

struct recorded_source {
	uint64_t fingerprint;
	bool is_newer;	// than its binary
	bool is_varied; // the session's runs had different versions
};

struct image *original_binary(const struct profile *profile, uint32_t image,
			      const struct original_paths *paths)
{
	const struct image_row *row = profile_image(profile, image);
	struct mapped_file mapped = {.path = profile_string(profile, row->path),
				     .build_id = profile_string(profile, row->build_id),
				     .start = UINT64_MAX,
				     .root = -1,
				     .size_on_disk = row->size,
				     .mtime_ns = row->mtime_ns};
	if (row->kind == IMAGE_FILE && !row->problem)
		return image_locate(&mapped, &paths->binaries);
	struct image *none = image_create(row->kind, mapped.path);
	none->problem = xstrdup(row->problem ? profile_string(profile, row->problem)
					     : "its code is not in a file");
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
		if (relative == path && starts_with(path, *base))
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
		*stop = 0;
		vec_push(&file->lines, at);
		at = stop + 1;
	}
}

static void find_file(struct source_file *file, const struct original_paths *paths,
		      const char *path, const struct recorded_source *recorded)
{
	autostrings string_vec places = {0};
	list_places(paths, path, &places);
	const char *problem = strerror(ENOENT);
	vec_each (place, &places) {
		if (!source_text_read(-1, *place, &file->text)) {
			problem = errno == ENOENT ? problem : strerror(errno);
		} else if (recorded && recorded->is_varied) {
			problem = "it changed between the session's runs";
		} else if (recorded && recorded->fingerprint != file->text.fingerprint) {
			problem = "it has changed since the recording";
		} else {
			file->path = take(*place);
			break;
		}
	}
	if (!file->path)
		file->problem = xstrdup(problem);
	else if (!recorded)
		file->doubt = xstrdup(
			"it was not there during the recording, so its version cannot be checked");
	else if (recorded->is_newer)
		file->doubt = xstrdup("it is more recent than the binary");
	if (file->path)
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
