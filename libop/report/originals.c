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
		// The archive's debug files are root's copies, like the binary.
		if (paths->root_is_own_archive)
			found->origin.user = found->owner;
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

struct candidate {
	const char *directory; // that our own user has named, or NULL
	const char *path;
};
typedef VEC(struct candidate) candidate_vec;

// Borrows the path.
static void list_candidates(const struct original_paths *paths, const char *path, bool at_own_path,
			    candidate_vec *candidates)
{
	const char *relative = path;
	vec_each (base, &paths->base_directories)
		if (relative == path && starts_with(path, *base) &&
		    (ends_with(*base, "/") || path[strlen(*base)] == '/'))
			relative += strlen(*base);
	if (paths->binaries.root)
		vec_push(candidates, {paths->binaries.root, path});
	vec_each (directory, &paths->search_directories)
		vec_push(candidates, {*directory, relative + (*relative == '/')});
	if (at_own_path)
		vec_push(candidates, {NULL, path});
	vec_each (directory, &paths->search_directories)
		vec_push(candidates, {*directory, lbasename(path)});
}

// Returns the descriptor from which it has read the text, or -1.
static int read_file(const struct source_file *file, struct source_text *text)
{
	const char *directory = file->lent_directory;
	autoclose int fd = directory ? file_open_under(directory, file->user,
						       file->path + strlen(directory) + 1)
				     : file_open_for((struct origin){file->user, -1}, file->path);
	autofree char *link = format_text("/proc/self/fd/%d", fd);
	return fd >= 0 && source_text_read(ORIGIN_SELF, link, text) ? take_fd(&fd) : -1;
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
static bool may_open_at_own_path(const struct source_fact *fact, uid_t user)
{
	if (fact->fingerprint || fact->in_container)
		return fact->fingerprint;
	return fact->user == USER_SELF || fact->user == (broker_is_connected() ? user : geteuid());
}

// NULL once the file has its path and text.
static const char *find_text(struct source_file *file, const struct original_paths *paths,
			     const char *path, const struct recorded_source *recorded)
{
	const struct source_fact *fact = &recorded->fact;
	if (recorded->is_varied)
		return "it changed between the session's runs";
	// Whoever owns the session may have written any user into it.
	file->user = paths->binaries.user ?: fact->user;
	bool at_own_path = may_open_at_own_path(fact, file->user), saw_other = false;
	// A path that may not be opened as it is may not climb out of a named directory either.
	autofree char *plain = at_own_path ? NULL : path_without_dots(path);
	autovec candidate_vec candidates = {0};
	list_candidates(paths, plain ? plain : path, at_own_path, &candidates);
	int cause = ENOENT;
	vec_each (candidate, &candidates) {
		const char *directory = candidate->directory;
		bool is_archived = paths->root_is_own_archive && directory == paths->binaries.root;
		file->lent_directory = fact->fingerprint || is_archived ? directory : NULL;
		file->path = directory ? concat(directory, "/", candidate->path, NULL)
				       : xstrdup(candidate->path);
		autoclose int fd = read_file(file, &file->text);
		if (fd < 0)
			cause = errno == ENOENT || errno == ENOTDIR ? cause : errno;
		else if (fact->fingerprint && fact->fingerprint != file->text.fingerprint)
			saw_other = true;
		else
			return NULL;
		free(take(file->path));
	}
	source_text_free(&file->text);
	if (saw_other)
		return "it has changed since the recording";
	if (cause == ENODEV)
		return "it is not a regular file";
	if (!at_own_path)
		return "the program that named it did not find it, or could not read it";
	return cause == EACCES && broker_is_connected() && file->user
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
	cleanup(source_text_free) struct source_text text = {0};
	autoclose int fd = read_file(file, &text);
	return fd >= 0 && text.fingerprint == file->text.fingerprint ? take_fd(&fd) : -1;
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
