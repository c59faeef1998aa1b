// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/filter.h"

#include <fnmatch.h>

#include "libop/base/text.h"

enum image_match {
	IS_NAMED = 1,
	IS_APPLICATION = 2,
	IS_LIBRARY = 4,
	IS_EXCLUDED = 8,
	IS_EXCLUDED_LIBRARY = 16
};
enum verdict { DECIDED = 1, INCLUDED = 2, EXCLUDED = 4 };

static bool allows_path(const string_vec *globs, const char *path)
{
	return !globs->count || globs_match_path(globs, path);
}

static uint8_t match_image(const struct selection *selection, const char *path)
{
	return (allows_path(&selection->any_images, path) ? IS_NAMED : 0) |
	       (allows_path(&selection->applications, path) ? IS_APPLICATION : 0) |
	       (allows_path(&selection->libraries, path) ? IS_LIBRARY : 0) |
	       (globs_match_path(&selection->excluded_images, path) ? IS_EXCLUDED : 0) |
	       (globs_match_path(&selection->excluded_libraries, path) ? IS_EXCLUDED_LIBRARY : 0);
}

// The kernel cuts a process's name short; its program's name is whole.
static bool allows_process(const string_vec *globs, const struct profile *profile,
			   const struct task *task)
{
	const char *name = profile_string(profile, task->process_name);
	const char *program =
		lbasename(profile_string(profile, profile_image(profile, task->application)->path));
	return !globs->count || globs_match(globs, name) ||
	       (*name && starts_with(program, name) && globs_match(globs, program));
}

// A control group holds those below it. It may be named by its path, or by the last part of that.
static bool allows_cgroup(const string_vec *globs, const char *path)
{
	autofree char *above = xstrdup(path);
	for (char *slash; globs->count && (slash = strrchr(above, '/')); *slash = 0)
		if (globs_match_path(globs, above) || globs_match(globs, above + 1))
			return true;
	return !globs->count || (*path && globs_match(globs, "/"));
}

static bool match_task(const struct selection *selection, const struct profile *profile,
		       const struct task *task)
{
	return numbers_allow(&selection->tgids, task->pid) &&
	       numbers_allow(&selection->tids, task->tid) &&
	       (!selection->ranks.count ||
		(task->rank && numbers_allow(&selection->ranks, task->rank - 1))) &&
	       hosts_allow(&selection->hosts, profile_string(profile, task->host)) &&
	       allows_process(&selection->processes, profile, task) &&
	       allows_cgroup(&selection->cgroups, profile_string(profile, task->cgroup));
}

/*
 * Names are full of a glob's special characters, which must stand for themselves: "f(char*)" is
 * not to select "f(char**)", nor "[kernel]" a function `k`.
 */
static char *quote_glob(const char *name)
{
	char *glob = xcalloc(2 * strlen(name) + 1, 1), *end = glob;
	int depth = 0;
	for (const char *at = name; *at; *end++ = *at++) {
		depth += (*at == '(' || *at == '<') - (depth && (*at == ')' || *at == '>'));
		char before = at > name ? at[-1] : ' ';
		bool is_whole_list = strchr("(<", before) && strchr(")>", at[1]);
		if (strchr("*[", *at) &&
		    ((depth && !is_whole_list) || ends_with(glob, "operator") ||
		     (*at == '[' && before == ' ')))
			*end++ = '\\';
	}
	return glob;
}

static bool is_among(const string_vec *names, const char *text)
{
	vec_each (name, names) {
		autofree char *glob = strpbrk(*name, "*?[") ? quote_glob(*name) : NULL;
		if (equal(*name, text) || (glob && fnmatch(glob, text, 0) == 0))
			return true;
	}
	return false;
}

// Such as "geo::vec::norm" for "geo::vec<float, 3>::norm[abi:v2]<true>", or for Go's "f[int]".
static char *without_arguments(const char *name)
{
	char *brief = xstrdup(name), *end = brief;
	for (size_t depth = 0, length; *name; name += length) {
		name += starts_with(name, ANONYMOUS_SCOPE "::") ? strlen(ANONYMOUS_SCOPE "::") : 0;
		// An operator's own brackets are part of its name.
		length = starts_with(name, "operator[]") ? 10
			 : starts_with(name, "operator") ? 8 + strspn(name + 8, "<>=-")
							 : strnlen(name, 1);
		depth += *name == '<' || *name == '[';
		if (!depth)
			end = mempcpy(end, name, length);
		depth -= depth && (*name == '>' || *name == ']');
	}
	*end = 0;
	text_trim(brief);
	return brief;
}

// A function answers to its symbol, to each of its labels, and to the name of its template.
static bool is_listed(struct labels *labels, const string_vec *names, uint32_t function)
{
	const struct function *row = profile_function(labels->profile, function);
	if (!names->count)
		return false;
	if (row->name && is_among(names, profile_string(labels->profile, row->name)))
		return true;
	for (enum label_form form = 0; form < LABEL_FORMS; form++)
		if (is_among(names, label_function(labels, function, form)))
			return true;
	uint32_t name = labels_identity(labels, function)->name;
	autofree char *brief = without_arguments(strtab_get(&labels->identities.texts, name));
	return *brief && is_among(names, brief);
}

static enum verdict verdict_on(struct filter *filter, uint32_t function)
{
	const struct selection *selection = filter->selection;
	uint8_t *verdict = &filter->functions.at[function];
	if (!*verdict) {
		bool included = !selection->symbols.count ||
				is_listed(filter->labels, &selection->symbols, function);
		*verdict = DECIDED | (included ? INCLUDED : 0) |
			   (is_listed(filter->labels, &selection->excluded_symbols, function)
				    ? EXCLUDED
				    : 0);
	}
	return *verdict;
}

bool filter_allows_function(struct filter *filter, uint32_t function)
{
	return verdict_on(filter, function) == (DECIDED | INCLUDED);
}

static void find_included_nodes(struct filter *filter)
{
	const struct profile *profile = filter->labels->profile;
	vec_push(&filter->included_nodes, false);
	for (uint32_t id = 1; id < profile_count(profile, TABLE_NODE); id++) {
		const struct node *node = profile_node(profile, id);
		bool included = filter->included_nodes.at[node->parent];
		for (uint32_t at = profile_frame_location(profile, node->frame); at && !included;
		     at = profile_location(profile, at)->caller)
			included = verdict_on(filter, profile_location(profile, at)->function) &
				   INCLUDED;
		vec_push(&filter->included_nodes, included);
	}
}

void filter_init(struct filter *filter, const struct selection *selection, struct labels *labels,
		 bool whole_stacks)
{
	const struct profile *profile = labels->profile;
	*filter = (struct filter){.selection = selection, .labels = labels};
	data_objects_init(&filter->data_objects, labels);
	filter->by_code = selection->any_images.count || selection->applications.count ||
			  selection->libraries.count || selection->excluded_images.count ||
			  selection->excluded_libraries.count || selection->exclude_dependent ||
			  selection->symbols.count || selection->excluded_symbols.count;
	for (uint32_t id = 0; id < profile_count(profile, TABLE_TASK); id++)
		vec_push(&filter->tasks, match_task(selection, profile, profile_task(profile, id)));
	for (uint32_t id = 0; id < profile_count(profile, TABLE_IMAGE); id++)
		vec_push(&filter->images,
			 match_image(selection,
				     profile_string(profile, profile_image(profile, id)->path)));
	for (uint32_t cpu = 0; selection->cpus.count && cpu <= CPU_LIMIT; cpu++)
		vec_push(&filter->cpus, numbers_allow(&selection->cpus, cpu - UINT64_C(1)));
	vec_each (level, &selection->levels)
		filter->levels |= 1U << level_named(*level);
	vec_extend(&filter->functions, profile_count(profile, TABLE_FUNCTION));
	if (whole_stacks && selection->symbols.count)
		find_included_nodes(filter);
}

void filter_deinit(struct filter *filter)
{
	vec_free(&filter->tasks);
	vec_free(&filter->images);
	vec_free(&filter->functions);
	vec_free(&filter->cpus);
	vec_free(&filter->objects);
	if (filter->labels)
		data_objects_deinit(&filter->data_objects);
	vec_free(&filter->included_nodes);
}

static bool symbols_pass(struct filter *filter, uint32_t node, uint32_t function)
{
	if (!filter->included_nodes.count)
		return filter_allows_function(filter, function);
	return filter->included_nodes.at[node] && !(verdict_on(filter, function) & EXCLUDED);
}

// An object answers to its name, its variable or allocating function, its file, and its kind.
static bool object_passes(struct filter *filter, uint32_t data_object)
{
	const string_vec *globs = &filter->selection->objects;
	struct data_objects *objects = &filter->data_objects;
	vec_extend(&filter->objects, data_object + 1);
	uint8_t *verdict = &filter->objects.at[data_object];
	if (!*verdict && data_object)
		*verdict =
			globs_match(globs, data_object_name(objects, data_object)) ||
					globs_match_path(globs, data_object_short_name(
									objects, data_object)) ||
					globs_match(globs, data_object_kind(objects, data_object))
				? INCLUDED
				: EXCLUDED;
	return *verdict == INCLUDED;
}

bool filter_passes(struct filter *filter, const struct entry *entry)
{
	if (filter->selection->objects.count &&
	    !object_passes(filter, data_object_of(&filter->data_objects, entry)))
		return false;
	if (!filter->tasks.at[entry->task] ||
	    (filter->cpus.count &&
	     (entry->cpu >= filter->cpus.count || !filter->cpus.at[entry->cpu])))
		return false;
	if (filter->levels && !(entry->access.bits && filter->levels >> entry->access.level & 1))
		return false;
	if (!filter->by_code)
		return true;
	const struct profile *profile = filter->labels->profile;
	uint32_t frame = profile_node(profile, entry->node)->frame;
	uint32_t image = profile_frame(profile, frame)->image,
		 application = entry_application(profile, entry);
	uint8_t own = filter->images.at[image], outer = filter->images.at[application];
	return ((own | outer) & IS_NAMED) && (outer & IS_APPLICATION) && (own & IS_LIBRARY) &&
	       !((own | outer) & IS_EXCLUDED) && !(own & IS_EXCLUDED_LIBRARY) &&
	       (!filter->selection->exclude_dependent || image == application) &&
	       symbols_pass(filter, entry->node, profile_frame_function(profile, frame));
}
