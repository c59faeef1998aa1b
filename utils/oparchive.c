// SPDX-License-Identifier: GPL-2.0-or-later
/* oparchive: copies sessions, with their binaries, for another machine or a later day. */
#include <errno.h>
#include <sys/stat.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/image/debug_file.h"
#include "libop/image/guard.h"
#include "libop/profile/extract.h"
#include "libop/profile/session.h"
#include "utils/reading.h"

#define PART "archive" PART_SUFFIX
#define PART_IN_PROGRESS ".archive"
#define CONTENTS SESSION_SYSTEM_DIR "/contents" // the archive's paths, each ending in NUL

enum { KEY_SOURCE = 0x100, COMPRESSION_LEVEL = 3 };

struct options {
	struct reading reading;
	const char *output;
	bool list, with_source;
	bool is_private;      // some session so far is
	struct strtab copied; // paths
};

static const struct argp_option option_list[] = {
	{"output-directory", 'o', "DIR", 0, "Make the archive in DIR", 0},
	{"list-files", 'l', NULL, 0, "Only list what would be copied", 0},
	{"exclude-dependent", 'x', NULL, 0, "Leave out libraries and the kernel", 0},
	{"with-source", KEY_SOURCE, NULL, 0, "Copy the source files that have samples too", 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &options->reading;
	else if (key == 'o')
		options->output = argument;
	else if (key == 'l')
		options->list = true;
	else if (key == 'x')
		options->reading.selection.exclude_dependent = true;
	else if (key == KEY_SOURCE)
		options->with_source = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void list_path(const char *path)
{
	text_write(stdout, path, ESCAPE_TERMINAL);
	putchar('\n');
}

// `found` is where the file is, and `path` where it belongs under the archive.
static struct error *copy(struct options *options, int fd, const char *found, const char *path)
{
	autofree char *plain = path_without_dots(path),
		      *target = concat(options->list ? "" : options->output, plain, NULL);
	uint32_t known = options->copied.strings.count;
	if (strtab_add(&options->copied, plain) < known)
		return NULL;
	if (options->list)
		list_path(found);
	return options->list || directory_put_copy(fd, target, options->is_private)
		       ? NULL
		       : error_os(errno, "write %s", target);
}

// In the places where a search by build ID or debug link finds them, under `archive:` or --root.
static struct error *copy_debug_file(struct options *options, const struct image *image,
				     struct guard *guard)
{
	GUARD_OR_RETURN(guard, NULL);
	struct debug_search search;
	debug_search_init(&search);
	search.download = false;
	autofree char *found = NULL;
	struct elf_file *file = elf_file_open(image->fd, false);
	struct elf_file *debug = file && !elf_file_has_dwarf(file, "info")
					 ? debug_file_find(&search, image, file, &found)
					 : NULL;
	struct error *error = NULL;
	if (debug) {
		Elf_Data *link = elf_file_section_data(file, ".gnu_debuglink");
		autofree char *name = link ? xstrndup(link->d_buf, link->d_size) : xstrdup(found);
		autofree char *path =
			format_text("%.*s.debug/%s", (int)(lbasename(image->path) - image->path),
				    image->path, lbasename(name));
		error = copy(options, debug->fd, found, path);
	}
	elf_file_close(debug);
	elf_file_close(file);
	debug_search_deinit(&search);
	return error;
}

static struct error *copy_binary(struct options *options, const struct profile *profile,
				 uint32_t id)
{
	const struct image_row *row = profile_image(profile, id);
	if (row->kind != IMAGE_FILE || *profile_string(profile, row->path) != '/')
		return NULL;
	struct image *image = original_binary(profile, id, &options->reading.paths);
	struct guard guard = SYMBOLS_GUARD;
	struct error *error = NULL;
	if (image->problem)
		cli_say("%s is left out: %s", image->path, image->problem);
	else
		error = copy(options, image->fd, image->path, image->path)
				?: copy_debug_file(options, image, &guard);
	if (guard.failure)
		cli_say("the debug file of %s is left out: %s", image->path,
			parse_failure_cause(guard.failure));
	image_unref(image);
	return error;
}

static struct error *copy_sources(struct options *options, const struct profile *profile)
{
	cleanup(sources_deinit) struct sources sources;
	cleanup(map_free) struct map seen = {0};
	sources_init(&sources, profile, &options->reading.paths);
	for (uint32_t id = 1; id < profile_count(profile, TABLE_LOCATION); id++) {
		const struct location *location = profile_location(profile, id);
		if (!location->file || map_put(&seen, location->file, 1))
			continue;
		const struct source_file *file = sources_get(&sources, location->file);
		autoclose int fd = file->path ? source_file_open(file) : -1;
		if (file->problem && !equal(file->problem, strerror(ENOENT)))
			cli_say("%s is left out: %s", profile_string(profile, location->file),
				file->problem);
		if (fd >= 0)
			TRY(copy(options, fd, file->path, profile_string(profile, location->file)));
	}
	return NULL;
}

static struct error *copy_code(struct options *options, const struct profile *profile)
{
	autofree bool *wanted = xcalloc(profile_count(profile, TABLE_IMAGE), sizeof(*wanted));
	for (uint32_t id = 1; id < profile_count(profile, TABLE_TASK); id++)
		wanted[profile_task(profile, id)->application] = true;
	for (uint32_t id = 1; id < profile_count(profile, TABLE_IMAGE); id++)
		if (wanted[id] || !options->reading.selection.exclude_dependent)
			TRY(copy_binary(options, profile, id));
	return options->with_source ? copy_sources(options, profile) : NULL;
}

static struct error *extract_session(struct options *options, const struct query *query,
				     struct part_writer *part)
{
	cleanup(extract_deinit) struct extract extract;
	extract_init(&extract, query->profile, part);
	for (uint32_t id = 1; id < profile_count(query->profile, TABLE_METRIC); id++)
		if (query_keeps_metric(query, id))
			extract_add_metric(&extract, id);
	query_visit_all(query, extract_add, &extract);
	autostrings string_vec losses = {0};
	reader_list_losses(query->reader, &losses);
	vec_each (loss, &losses) {
		cli_say("%s", *loss);
		profile_add_fact(&extract.profile, FACT_NOTE, *loss);
	}
	for (uint32_t id = 1; id < profile_count(query->profile, TABLE_FACT); id++) {
		const struct fact *fact = intern_row(&query->profile->tables[TABLE_FACT], id);
		const char *key = profile_string(query->profile, fact->key);
		if (equal(key, FACT_OWNER))
			continue;
		if (!equal(key, FACT_RANK) ||
		    selection_allows_rank(query->selection,
					  profile_string(query->profile, fact->value)))
			extract_add_fact(&extract, id);
	}
	// Root's copy of a session must not be trusted more than the session was.
	uid_t owner = options->reading.paths.binaries.user;
	autofree char *owner_text = format_text("%u", owner);
	if (owner != USER_SELF && owner != geteuid())
		profile_add_fact(&extract.profile, FACT_OWNER, owner_text);
	TRY(extract_finish(&extract));
	return copy_code(options, &extract.profile);
}

static struct error *write_session(struct options *options, const struct query *query,
				   const char *name)
{
	autofree char *path = concat(options->output, SESSION_SYSTEM_DIR "/samples/", name, NULL);
	autofree char *within = concat(SESSION_SYSTEM_DIR "/samples/", name, "/" PART, NULL);
	autoclose int directory = directory_make_for_export(path, options->is_private);
	autostrings string_vec there = {0};
	if (directory < 0 || !file_list(&there, "%s", path))
		return error_os(errno, "write in %s", path);
	if (there.count > strings_contain(&there, PART))
		return error_new(
			"%s holds a session that is no archive's; name another directory with -o",
			path);
	strtab_add(&options->copied, within);
	unlinkat(directory, PART_IN_PROGRESS, 0);
	struct part_writer *part;
	struct ownership ownership = {.uid = -1, .gid = -1, .private = query->reader->is_private};
	TRY(part_create(directory, path, PART_IN_PROGRESS, &ownership, COMPRESSION_LEVEL, &part));
	struct error *error = extract_session(options, query, part);
	part_destroy(part);
	if (!error && renameat(directory, PART_IN_PROGRESS, directory, PART) < 0)
		error = error_os(errno, "write in %s", path);
	unlinkat(directory, PART_IN_PROGRESS, 0);
	return error;
}

static struct error *archive_session(struct options *options, const char *name)
{
	struct reading *reading = &options->reading;
	cleanup(reader_deinit) struct reader reader;
	reader_init(&reader, reading->selection.times);
	TRY(selection_read_session(reading->directory, name, &reader));
	profile_index(&reader.profile);
	options->is_private |= reader.is_private;
	reading_settle_rights(reading, &reader);
	cleanup(labels_deinit) struct labels labels = {.profile = &reader.profile};
	cleanup(query_deinit) struct query query;
	TRY(query_run(&query, &reader, &labels, &reading->selection,
		      (struct query_options){.every_sample = true, .totals_only = true}));
	if (!query.any)
		return reading_explain_empty(&query);
	if (!options->list)
		return write_session(options, &query,
				     *name == '/' || *name == '.' ? "current" : name);
	for (size_t i = 0; i < reader.parts.count; i++)
		list_path(reader_part_path(&reader, i));
	return extract_session(options, &query, NULL);
}

// With the directories that it leaves empty, whose names may tell something too.
static void remove_copy(const char *root, const char *within)
{
	autofree char *plain = path_without_dots(within), *path = concat(root, plain, NULL);
	if (unlink(path) < 0)
		return;
	for (char *slash; (slash = strrchr(path, '/')) > path + strlen(root);) {
		*slash = 0;
		if (rmdir(path) < 0)
			return;
	}
}

// Lists what this archive holds. Once it is whole, what only an earlier one held is removed.
static struct error *settle_contents(struct options *options, bool is_whole)
{
	autofree char *path = concat(options->output, CONTENTS, NULL), *line = NULL;
	autofclose FILE *earlier = fopen(path, "re");
	size_t size = 0;
	while (earlier && getdelim(&line, &size, 0, earlier) > 0) {
		if (!is_whole)
			strtab_add(&options->copied, line);
		else if (!strtab_find(&options->copied, line))
			remove_copy(options->output, line);
	}
	int fd = file_create_for_export(path, options->is_private);
	FILE *contents = fd < 0 || ftruncate(fd, 0) < 0 ? NULL : fdopen(fd, "w");
	if (!contents)
		return error_os(errno, "write %s", path);
	for (uint32_t id = 1; id < options->copied.strings.count; id++)
		fprintf(contents, "%s%c", strtab_get(&options->copied, id), 0);
	return cli_close_output(contents, path);
}

static struct error *archive(struct options *options)
{
	autofree char *real = options->output ? realpath(options->output, NULL) : NULL;
	if (!options->list && (!options->output || !*options->output))
		return error_new(
			"name a directory for the archive with -o, or list its files with -l");
	if (!options->list && real && equal(real, "/"))
		return error_new(
			"an archive in / would overwrite the files that it copies; name another directory");
	TRY(reading_locate(&options->reading));
	autostrings string_vec names = {0};
	selection_list_sessions(&options->reading.selection, &names);
	vec_each (name, &names)
		if (names.count > 1 && (**name == '/' || **name == '.'))
			return error_new(
				"a session that is given by its path is archived alone, as `current`");
	struct error *error = NULL;
	for (size_t i = 0; !error && i < names.count; i++)
		error = archive_session(options, names.at[i]);
	struct error *last = options->list ? cli_close_output(stdout, "the list")
			     : options->copied.strings.count > 1 ? settle_contents(options, !error)
								 : NULL;
	if (error)
		error_free(last);
	return error ? error : last;
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {{&reading_argp, 0, "Input:", 1}, {0}};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[SPECIFICATION...]",
		.doc = "Copy the selected samples, with their binaries and debug files.\v"
		       "The other commands read the copy when given archive:DIR. The specification is as for opreport; nothing is copied of what it leaves out.",
		.children = children,
	};
	struct options options = {0};
	reading_init(&options.reading);
	strtab_init(&options.copied);
	cli_parse(&argp, argc, argv, 0, &options);
	cli_confine(options.list ? NULL : options.output);
	int status = cli_report(archive(&options));
	strtab_deinit(&options.copied);
	reading_deinit(&options.reading);
	return status;
}
