// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/selection.h"

#include <errno.h>
#include <fnmatch.h>

#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/profile/labels.h"
#include "libop/report/access_events.h"

enum value_kind { VALUE_TEXT, VALUE_PATH, VALUE_NUMBER, VALUE_LEVEL, VALUE_WHOLE };

static const struct tag {
	const char *name;
	size_t list; // its offset in struct selection
	enum value_kind kind;
} tags[] = {
	{"", offsetof(struct selection, any_images), VALUE_PATH},
	{"image:", offsetof(struct selection, applications), VALUE_PATH},
	{"lib-image:", offsetof(struct selection, libraries), VALUE_PATH},
	{"image-exclude:", offsetof(struct selection, excluded_images), VALUE_PATH},
	{"lib-image-exclude:", offsetof(struct selection, excluded_libraries), VALUE_PATH},
	{"archive:", offsetof(struct selection, archives), VALUE_WHOLE},
	{"session:", offsetof(struct selection, sessions), VALUE_TEXT},
	{"session-exclude:", offsetof(struct selection, excluded_sessions), VALUE_TEXT},
	{"event:", offsetof(struct selection, events), VALUE_TEXT},
	{"count:", offsetof(struct selection, counts), VALUE_NUMBER},
	{"unit-mask:", offsetof(struct selection, unit_masks), VALUE_NUMBER},
	{"tgid:", offsetof(struct selection, tgids), VALUE_NUMBER},
	{"tid:", offsetof(struct selection, tids), VALUE_NUMBER},
	{"cpu:", offsetof(struct selection, cpus), VALUE_NUMBER},
	{"rank:", offsetof(struct selection, ranks), VALUE_NUMBER},
	{"host:", offsetof(struct selection, hosts), VALUE_TEXT},
	{"process:", offsetof(struct selection, processes), VALUE_TEXT},
	{"cgroup:", offsetof(struct selection, cgroups), VALUE_TEXT},
	{"object:", offsetof(struct selection, objects), VALUE_TEXT},
	{"level:", offsetof(struct selection, levels), VALUE_LEVEL},
};

static string_vec *tag_list(struct selection *selection, const struct tag *tag)
{
	return (string_vec *)((char *)selection + tag->list);
}

void selection_init(struct selection *selection)
{
	*selection = (struct selection){.times = ALL_TIME};
}

void selection_deinit(struct selection *selection)
{
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
		strings_free(tag_list(selection, &tags[i]));
	strings_free(&selection->words);
	strings_free(&selection->symbols);
	strings_free(&selection->excluded_symbols);
}

static bool parse_range(const char *text, uint64_t *low, uint64_t *high)
{
	char copy[64], *rest = copy;
	snprintf(copy, sizeof(copy), "%s", equal(text, "all") ? "0-0xffffffffffffffff" : text);
	const char *first = strsep(&rest, "-");
	return text_to_u64(first, low) && text_to_u64(rest ? rest : first, high);
}

bool numbers_allow(const string_vec *list, uint64_t number)
{
	uint64_t low, high;
	vec_each (item, list)
		if (parse_range(*item, &low, &high) && number >= low && number <= high)
			return true;
	return !list->count;
}

bool globs_match(const string_vec *globs, const char *text)
{
	vec_each (glob, globs)
		if (equal(*glob, text) || fnmatch(*glob, text, 0) == 0)
			return true;
	return false;
}

bool hosts_allow(const string_vec *globs, const char *host)
{
	autofree char *brief = xstrndup(host, strcspn(host, "."));
	return !globs->count || globs_match(globs, host) || globs_match(globs, brief);
}

bool globs_match_path(const string_vec *globs, const char *path)
{
	return globs_match(globs, path) || globs_match(globs, lbasename(path));
}

// Sessions hold real paths. The file may be gone by now, and then its directory is resolved.
static void add_path(string_vec *list, const char *path)
{
	autofree char *directory = xstrndup(path, lbasename(path) - path);
	autofree char *real = realpath(path, NULL), *real_directory = realpath(directory, NULL);
	strings_add(list, "%s", path);
	if (real)
		strings_add(list, "%s", real);
	if (real_directory)
		strings_add(list, "%s/%s", real_directory, lbasename(path));
}

static const struct tag *tag_of(const char *word)
{
	for (size_t i = 1; i < ARRAY_SIZE(tags); i++)
		if (strncasecmp(word, tags[i].name, strlen(tags[i].name)) == 0)
			return &tags[i];
	return tags;
}

void selection_drop_tag(struct selection *selection, const char *word)
{
	strings_free(tag_list(selection, tag_of(word)));
}

bool selection_allows_rank(const struct selection *selection, const char *fact)
{
	char *host;
	return numbers_allow(&selection->ranks, strtoull(fact, &host, 10)) &&
	       hosts_allow(&selection->hosts, host + (*host != 0));
}

struct error *selection_add(struct selection *selection, const char *word)
{
	strings_add(&selection->words, "%s", word);
	const struct tag *tag = tag_of(word);
	string_vec *list = tag_list(selection, tag);
	const char *text = word + strlen(tag->name);
	autostrings string_vec values = {0};
	strings_split(&values, text, tag->kind == VALUE_WHOLE ? "" : ",");
	if (!values.count)
		return error_new("'%s' in the profile specification has no value", word);
	// The name of an event or a file may itself hold commas.
	if (tag->kind != VALUE_NUMBER && values.count > 1 && strchr(text, '/'))
		strings_add(&values, "%s", text);
	vec_each (value, &values) {
		uint64_t low, high;
		if (tag->kind == VALUE_NUMBER && !parse_range(*value, &low, &high))
			return error_new("%s wants numbers or ranges such as 1,4-7, not '%s'",
					 tag->name, *value);
		if (tag->kind == VALUE_LEVEL && level_named(*value) == LEVELS)
			return error_new(
				"there is no memory level '%s'; 'opreport --memory' shows those of the session",
				*value);
		if (tag->kind == VALUE_PATH)
			add_path(list, *value);
		else if (list != &selection->sessions || !strchr(*value, ','))
			strings_add(list, "%s", *value);
	}
	return NULL;
}

void selection_list_sessions(const struct selection *selection, string_vec *names)
{
	for (size_t i = 0; i < MAX(selection->sessions.count, 1); i++) {
		const char *name =
			selection->sessions.count ? selection->sessions.at[i] : "current";
		if (!strings_contain(&selection->excluded_sessions, name) &&
		    !strings_contain(names, name))
			strings_add(names, "%s", name);
	}
}

struct error *selection_read_session(const char *directory, const char *name, struct reader *reader)
{
	autofree char *path = *name == '/' || *name == '.'
				      ? xstrdup(name)
				      : format_text("%s/samples/%s", directory, name);
	struct error *error = reader_add_session(reader, path);
	if (!error || error->errnum != ENOENT)
		return error;
	error_free(error);
	autostrings string_vec others = {0};
	file_list(&others, "%s/samples", directory);
	vec_each (other, &others)
		if (!ends_with(*other, ".log") && !equal(*other, name))
			return error_new(
				"no sample files found: there is no session %s; name one that is there, such as session:%s",
				path, *other);
	return error_new(
		"no sample files found: there is no session %s; record one with 'operf COMMAND', or name its place with --session-dir",
		path);
}

struct error *selection_read(const struct selection *selection, const char *directory,
			     struct reader *reader)
{
	autostrings string_vec names = {0};
	selection_list_sessions(selection, &names);
	vec_each (name, &names)
		TRY(selection_read_session(directory, *name, reader));
	profile_index(&reader->profile);
	access_events_choose(reader, selection);
	return NULL;
}
