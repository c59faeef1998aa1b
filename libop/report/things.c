// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/things.h"

enum { KIND_UNKNOWN = OBJECT_KINDS, KIND_UNRESOLVED };

struct step {
	uint32_t parent;
	uint32_t function, file, line;
	uint32_t frame; // tells calls apart where there are no lines
};

void things_init(struct things *things, struct labels *labels)
{
	*things = (struct things){.labels = labels};
	intern_init(&things->table, sizeof(struct thing), sizeof(struct thing_key));
	intern_init(&things->steps, sizeof(struct step), sizeof(struct step));
	intern_add(&things->table, &(struct thing_key){.kind = KIND_UNKNOWN});
	intern_add(&things->table, &(struct thing_key){.kind = KIND_UNRESOLVED});
	vec_extend(&things->of_object, profile_count(labels->profile, TABLE_OBJECT));
	for (uint32_t id = 0; id < profile_count(labels->profile, TABLE_IMAGE); id++) {
		const struct image_row *image = profile_image(labels->profile, id);
		vec_push(
			&things->is_foreign,
			image->kind == IMAGE_KERNEL ||
				starts_with(lbasename(profile_string(labels->profile, image->path)),
					    AGENT_STEM));
	}
}

static struct thing *thing_at(const struct things *things, uint32_t id)
{
	return intern_row(&things->table, id);
}

static const struct step *step_at(const struct things *things, uint32_t id)
{
	return intern_row(&things->steps, id);
}

void things_deinit(struct things *things)
{
	for (uint32_t id = 0; id < things->table.count; id++)
		free(thing_at(things, id)->name);
	intern_deinit(&things->table);
	intern_deinit(&things->steps);
	vec_free(&things->is_foreign);
	vec_free(&things->of_object);
	vec_free(&things->step_of_node);
}

static uint32_t add_frame(struct things *things, uint32_t parent, uint32_t frame)
{
	const struct profile *profile = things->labels->profile;
	autovec id_vec locations = {0};
	for (uint32_t id = profile_frame_location(profile, frame); id;
	     id = profile_location(profile, id)->caller)
		vec_push(&locations, id);
	while (locations.count) {
		const struct location *at =
			profile_location(profile, locations.at[--locations.count]);
		parent = intern_add(&things->steps, &(struct step){parent, at->function, at->file,
								   at->line, at->line ? 0 : frame});
	}
	return parent;
}

static uint32_t step_of(struct things *things, uint32_t node)
{
	const struct profile *profile = things->labels->profile;
	vec_extend(&things->step_of_node, profile_count(profile, TABLE_NODE));
	autovec id_vec path = {0};
	for (; node && !things->step_of_node.at[node]; node = profile_node(profile, node)->parent)
		vec_push(&path, node);
	uint32_t step = things->step_of_node.at[node];
	while (path.count) {
		node = path.at[--path.count];
		step = things->step_of_node.at[node] =
			add_frame(things, step, profile_node(profile, node)->frame);
	}
	return step;
}

static bool is_wrapper(struct labels *labels, uint32_t id)
{
	static const char *const prefixes[] = {
		"operator new", "std::",   "__gnu_cxx::",   "alloc::", "<alloc::", "<std::",
		"core::",	"<core::", "<T as alloc::", "__rust_", "__rdl_"};
	static const char *const endings[] = {"malloc", "calloc",  "realloc",	    "reallocarray",
					      "strdup", "strndup", "aligned_alloc", "memalign"};
	const struct function *function = profile_function(labels->profile, id);
	const char *name = label_plain(labels, id),
		   *image = lbasename(profile_string(
			   labels->profile, profile_image(labels->profile, function->image)->path));
	bool wraps = strstr(profile_string(labels->profile, function->file), "/include/c++/") ||
		     starts_with(image, AGENT_STEM) || starts_with(image, "libstdc++") ||
		     starts_with(image, "libjemalloc") || starts_with(image, "libtcmalloc");
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		wraps |= starts_with(name, prefixes[i]);
	// Such as xmalloc, g_strdup and PyMem_RawMalloc.
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		wraps |= strlen(name) >= strlen(endings[i]) &&
			 !strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]);
	return wraps;
}

static uint32_t site_of(struct things *things, uint32_t node)
{
	uint32_t innermost = step_of(things, node), step = innermost;
	while (step && is_wrapper(things->labels, step_at(things, step)->function))
		step = step_at(things, step)->parent;
	const struct profile *profile = things->labels->profile;
	bool is_code =
		profile_image(profile,
			      profile_function(profile, step_at(things, step)->function)->image)
			->kind != IMAGE_CUT;
	return step && is_code ? step : innermost;
}

uint32_t things_of_entry(struct things *things, const struct entry *entry)
{
	const struct profile *profile = things->labels->profile;
	if (!entry->object && !entry->access.bits && !entry->address)
		return 0;
	if (things->is_foreign
		    .at[profile_frame(profile, profile_node(profile, entry->node)->frame)->image] &&
	    (entry->access.bits || entry->address))
		return 0;
	if (!entry->object)
		return entry->address ? THING_UNKNOWN : THING_UNRESOLVED;
	uint32_t *id = &things->of_object.at[entry->object];
	if (*id)
		return *id;
	const struct object *object = profile_object(profile, entry->object);
	struct thing_key key = {.kind = object->kind < OBJECT_KINDS ? object->kind : KIND_UNKNOWN,
				.tid = object->tid};
	key.id = object->kind == OBJECT_HEAP   ? site_of(things, object->node)
		 : object->kind == OBJECT_FILE ? object->name
					       : profile_frame_function(profile, object->frame);
	return *id = intern_add(&things->table, &key);
}

const char *thing_kind(const struct things *things, uint32_t id)
{
	static const char *const kinds[] = {"unknown",
					    [OBJECT_HEAP] = "heap",
					    [OBJECT_STATIC] = "static",
					    [OBJECT_STACK] = "stack",
					    [OBJECT_FILE] = "file",
					    [KIND_UNKNOWN] = "unknown",
					    [KIND_UNRESOLVED] = "unresolved"};
	return kinds[thing_at(things, id)->key.kind];
}

const char *thing_word(struct things *things, uint32_t id)
{
	struct thing_key key = thing_at(things, id)->key;
	if (key.kind == OBJECT_FILE)
		return profile_string(things->labels->profile, key.id);
	return key.id ? label_plain(things->labels, key.kind == OBJECT_HEAP
							    ? step_at(things, key.id)->function
							    : key.id)
		      : thing_kind(things, id);
}

static char *make_name(struct things *things, uint32_t id)
{
	struct thing_key key = thing_at(things, id)->key;
	const char *word = thing_word(things, id);
	if (key.kind == OBJECT_STACK)
		return key.id ? format_text("frame of %s, thread %u", word, key.tid)
			      : format_text("stack of thread %u", key.tid);
	const struct step *step = step_at(things, key.kind == OBJECT_HEAP ? key.id : 0);
	autofree char *line = label_line(things->labels, step->file, step->line);
	return line ? format_text("%s (%s)", word, line) : xstrdup(word);
}

const char *thing_name(struct things *things, uint32_t id)
{
	if (!thing_at(things, id)->name)
		thing_at(things, id)->name = make_name(things, id);
	return thing_at(things, id)->name;
}

void thing_context(const struct things *things, uint32_t id, name_vec *names)
{
	struct thing_key key = thing_at(things, id)->key;
	size_t count = 0;
	for (uint32_t step = key.kind == OBJECT_HEAP ? key.id : 0; step;
	     step = step_at(things, step)->parent)
		count++;
	vec_extend(names, count);
	names->count = count;
	for (uint32_t step = key.id; count; step = step_at(things, step)->parent)
		names->at[--count] = label_plain(things->labels, step_at(things, step)->function);
}

uint64_t thing_size(const struct things *things, uint32_t id)
{
	struct thing_key key = thing_at(things, id)->key;
	return key.kind == OBJECT_STATIC ? profile_function(things->labels->profile, key.id)->size
					 : 0;
}

uint32_t entry_field(const struct profile *profile, const struct entry *entry)
{
	const struct object *object = profile_object(profile, entry->object);
	// An object that was only inferred has no offset to speak of.
	return object->kind == OBJECT_STATIC && entry->address
		       ? profile_location(profile, profile_frame_location(profile, object->frame))
				 ->file
		       : 0;
}
