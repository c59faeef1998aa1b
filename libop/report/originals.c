// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/originals.h"

#include <errno.h>

#include "libop/attribute/source_facts.h"
#include "libop/base/broker.h"
#include "libop/base/directory.h"

#define NOBODY 65534

struct recorded_source {
	struct source_fact fact;
	bool is_varied; // the session's runs had different versions
};

static bool is_of_whole_system(const struct profile *profile)
{
	const char *command;
	for (uint32_t at = 0; (command = profile_next_fact(profile, FACT_COMMAND, &at));)
		if (equal(command, "the whole system"))
			return true;
	return false;
}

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
				     .origin = {paths->binaries.user, -1},
				     .size_on_disk = row->size,
				     .mtime_ns = row->mtime_ns};
	// Any user may since have put a link at the path.
	if (mapped.origin.user == USER_SELF && is_of_whole_system(profile))
		mapped.origin.user = USER_UNKNOWN;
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

// Where several programs named a file, one that was not the recorder's own decides.
static void add_fact(struct recorded_source *source, const struct source_fact *fact)
{
	struct source_fact *known = &source->fact;
	source->is_varied |=
		known->fingerprint && fact->fingerprint && known->fingerprint != fact->fingerprint;
	known->fingerprint = known->fingerprint ?: fact->fingerprint;
	known->user = known->user ?: fact->user;
	known->is_newer |= fact->is_newer;
	known->in_container |= fact->in_container;
}

void sources_init(struct sources *sources, const struct profile *profile,
		  const struct original_paths *paths)
{
	*sources = (struct sources){.profile = profile, .paths = paths};
	strtab_init(&sources->recorded);
	// Where root's profile of the whole system does not say who named a file, anyone may have.
	uid_t unstated =
		broker_is_connected() && !paths->binaries.user && is_of_whole_system(profile)
			? NOBODY
			: USER_SELF;
	vec_push(&sources->versions, {.fact.user = unstated});
	const char *text;
	for (uint32_t position = 0; (text = profile_next_fact(profile, FACT_SOURCE, &position));) {
		struct source_fact fact = {.user = unstated};
		uint32_t id = strtab_add(&sources->recorded, source_fact_parse(text, &fact));
		vec_extend(&sources->versions, id + 1);
		add_fact(&sources->versions.at[id], &fact);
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

static void list_places(const struct original_paths *paths, const char *path, bool at_own_path,
			string_vec *places)
{
	// Nor may the path then climb out of the directories that the user has named.
	autofree char *plain = at_own_path ? NULL : path_without_dots(path);
	path = plain ? plain : path;
	const char *relative = path;
	vec_each (base, &paths->base_directories)
		if (relative == path && starts_with(path, *base) &&
		    (ends_with(*base, "/") || path[strlen(*base)] == '/'))
			relative += strlen(*base);
	if (paths->binaries.root)
		strings_add(places, "%s/%s", paths->binaries.root, path);
	vec_each (directory, &paths->search_directories)
		strings_add(places, "%s/%s", *directory, relative + (*relative == '/'));
	if (at_own_path)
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

/*
 * A program can name any file as its source, so a file is shown only if that program could read it.
 * Either the recording saw that it could, and the fingerprint proves that this is the same text, or
 * the file is now opened with the rights of the program's user.
 */
static bool may_open_at_own_path(const struct source_fact *fact, struct origin origin)
{
	if (fact->fingerprint || fact->in_container)
		return fact->fingerprint;
	return fact->user == USER_SELF ||
	       fact->user == (broker_is_connected() ? origin.user : geteuid());
}

// NULL once the file has its path and text.
static const char *find_text(struct source_file *file, const struct original_paths *paths,
			     const char *path, const struct recorded_source *recorded)
{
	const struct source_fact *fact = &recorded->fact;
	if (recorded->is_varied)
		return "it changed between the session's runs";
	// Whoever owns the session may have written any user into it.
	file->origin = (struct origin){paths->binaries.user ?: fact->user, -1};
	bool at_own_path = may_open_at_own_path(fact, file->origin), saw_other = false;
	autostrings string_vec places = {0};
	list_places(paths, path, at_own_path, &places);
	int cause = ENOENT;
	vec_each (place, &places) {
		if (!source_text_read(file->origin, *place, &file->text)) {
			cause = errno == ENOENT || errno == ENOTDIR ? cause : errno;
		} else if (fact->fingerprint && fact->fingerprint != file->text.fingerprint) {
			saw_other = true;
		} else {
			file->path = take(*place);
			return NULL;
		}
	}
	source_text_free(&file->text);
	if (saw_other)
		return "it has changed since the recording";
	if (cause == ENODEV)
		return "it is not a regular file";
	if (!at_own_path)
		return "the program that named it did not find it, or could not read it";
	return cause == EACCES && broker_is_connected() && file->origin.user
		       ? "the user whose program or session named it may not read it"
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
	file->is_checked = recorded->fact.fingerprint;
	if (!file->is_checked)
		file->doubt =
			xstrdup("the recording did not see it, so its version cannot be checked");
	else if (recorded->fact.is_newer)
		file->doubt = xstrdup("it is more recent than the binary");
	split_lines(file);
}

int source_file_open(const struct source_file *file)
{
	autoclose int fd = file_open_for(file->origin, file->path);
	autofree char *link = format_text("/proc/self/fd/%d", fd);
	cleanup(source_text_free) struct source_text text = {0};
	return fd >= 0 && source_text_read(ORIGIN_SELF, link, &text) &&
			       text.fingerprint == file->text.fingerprint
		       ? take_fd(&fd)
		       : -1;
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
		  &sources->versions.at[id < sources->versions.count ? id : 0]);
	return file;
}
