// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/data_objects.h"

enum { KIND_UNKNOWN = OBJECT_KINDS, KIND_UNRESOLVED };

struct step {
	uint32_t parent;
	uint32_t function, file, line;
	uint32_t frame; // tells calls apart where there are no lines
};

void data_objects_init(struct data_objects *objects, struct labels *labels)
{
	*objects = (struct data_objects){.labels = labels};
	intern_init(&objects->table, sizeof(struct named_object), sizeof(struct object_key));
	intern_init(&objects->steps, sizeof(struct step), sizeof(struct step));
	intern_add(&objects->table, &(struct object_key){.kind = KIND_UNKNOWN});
	intern_add(&objects->table, &(struct object_key){.kind = KIND_UNRESOLVED});
	vec_extend(&objects->of_object, profile_count(labels->profile, TABLE_OBJECT));
	for (uint32_t id = 0; id < profile_count(labels->profile, TABLE_IMAGE); id++) {
		const struct image_row *image = profile_image(labels->profile, id);
		vec_push(
			&objects->is_foreign,
			image->kind == IMAGE_KERNEL ||
				starts_with(lbasename(profile_string(labels->profile, image->path)),
					    AGENT_STEM));
	}
}

static struct named_object *data_object_at(const struct data_objects *objects, uint32_t id)
{
	return intern_row(&objects->table, id);
}

static const struct step *step_at(const struct data_objects *objects, uint32_t id)
{
	return intern_row(&objects->steps, id);
}

void data_objects_deinit(struct data_objects *objects)
{
	for (uint32_t id = 0; id < objects->table.count; id++)
		free(data_object_at(objects, id)->name);
	intern_deinit(&objects->table);
	intern_deinit(&objects->steps);
	vec_free(&objects->is_foreign);
	vec_free(&objects->of_object);
	vec_free(&objects->step_of_node);
}

static uint32_t add_frame(struct data_objects *objects, uint32_t parent, uint32_t frame)
{
	const struct profile *profile = objects->labels->profile;
	autovec id_vec locations = {0};
	for (uint32_t id = profile_frame_location(profile, frame); id;
	     id = profile_location(profile, id)->caller)
		vec_push(&locations, id);
	while (locations.count) {
		const struct location *at =
			profile_location(profile, locations.at[--locations.count]);
		parent =
			intern_add(&objects->steps, &(struct step){parent, at->function, at->file,
								   at->line, at->line ? 0 : frame});
	}
	return parent;
}

static uint32_t step_of(struct data_objects *objects, uint32_t node)
{
	const struct profile *profile = objects->labels->profile;
	vec_extend(&objects->step_of_node, profile_count(profile, TABLE_NODE));
	autovec id_vec path = {0};
	for (; node && !objects->step_of_node.at[node]; node = profile_node(profile, node)->parent)
		vec_push(&path, node);
	uint32_t step = objects->step_of_node.at[node];
	while (path.count) {
		node = path.at[--path.count];
		step = objects->step_of_node.at[node] =
			add_frame(objects, step, profile_node(profile, node)->frame);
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
	const char *name = label_function(labels, id, LABEL_BARE),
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

static uint32_t site_of(struct data_objects *objects, uint32_t node)
{
	uint32_t innermost = step_of(objects, node), step = innermost;
	while (step && is_wrapper(objects->labels, step_at(objects, step)->function))
		step = step_at(objects, step)->parent;
	const struct profile *profile = objects->labels->profile;
	bool is_code =
		profile_image(profile,
			      profile_function(profile, step_at(objects, step)->function)->image)
			->kind != IMAGE_CUT;
	return step && is_code ? step : innermost;
}

uint32_t data_object_of(struct data_objects *objects, const struct entry *entry)
{
	const struct profile *profile = objects->labels->profile;
	if (!entry->object && !entry->access.bits && !entry->address)
		return 0;
	if (objects->is_foreign
		    .at[profile_frame(profile, profile_node(profile, entry->node)->frame)->image] &&
	    (entry->access.bits || entry->address))
		return 0;
	if (!entry->object)
		return entry->address ? DATA_OBJECT_UNKNOWN : DATA_OBJECT_UNRESOLVED;
	uint32_t *id = &objects->of_object.at[entry->object];
	if (*id)
		return *id;
	const struct object *object = profile_object(profile, entry->object);
	struct object_key key = {.kind = object->kind < OBJECT_KINDS ? object->kind : KIND_UNKNOWN,
				 .tid = object->tid};
	key.id = object->kind == OBJECT_HEAP   ? site_of(objects, object->node)
		 : object->kind == OBJECT_FILE ? object->name
					       : profile_frame_function(profile, object->frame);
	return *id = intern_add(&objects->table, &key);
}

const char *data_object_kind(const struct data_objects *objects, uint32_t id)
{
	static const char *const kinds[] = {"unknown",
					    [OBJECT_HEAP] = "heap",
					    [OBJECT_STATIC] = "static",
					    [OBJECT_STACK] = "stack",
					    [OBJECT_FILE] = "file",
					    [KIND_UNKNOWN] = "unknown",
					    [KIND_UNRESOLVED] = "unresolved"};
	return kinds[data_object_at(objects, id)->key.kind];
}

static const char *label_object(struct data_objects *objects, uint32_t id, enum label_form form)
{
	struct object_key key = data_object_at(objects, id)->key;
	if (key.kind == OBJECT_FILE)
		return profile_string(objects->labels->profile, key.id);
	uint32_t function = key.kind == OBJECT_HEAP ? step_at(objects, key.id)->function : key.id;
	return key.id ? label_function(objects->labels, function, form)
		      : data_object_kind(objects, id);
}

const char *data_object_short_name(struct data_objects *objects, uint32_t id)
{
	return label_object(objects, id, LABEL_BARE);
}

static char *make_name(struct data_objects *objects, uint32_t id)
{
	struct object_key key = data_object_at(objects, id)->key;
	const struct step *step = step_at(objects, key.kind == OBJECT_HEAP ? key.id : 0);
	autofree char *line = label_line(objects->labels, step->file, step->line);
	// The line tells the function from its namesakes.
	const char *word = label_object(objects, id, line ? LABEL_BARE : LABEL_PLAIN);
	if (key.kind == OBJECT_STACK)
		return key.id ? format_text("frame of %s, thread %u", word, key.tid)
			      : format_text("stack of thread %u", key.tid);
	return line ? format_text("%s (%s)", word, line) : xstrdup(word);
}

const char *data_object_name(struct data_objects *objects, uint32_t id)
{
	if (!data_object_at(objects, id)->name)
		data_object_at(objects, id)->name = make_name(objects, id);
	return data_object_at(objects, id)->name;
}

void data_object_context(const struct data_objects *objects, uint32_t id, name_vec *names)
{
	struct object_key key = data_object_at(objects, id)->key;
	size_t count = 0;
	for (uint32_t step = key.kind == OBJECT_HEAP ? key.id : 0; step;
	     step = step_at(objects, step)->parent)
		count++;
	vec_extend(names, count);
	names->count = count;
	for (uint32_t step = key.id; count; step = step_at(objects, step)->parent)
		names->at[--count] = label_plain(objects->labels, step_at(objects, step)->function);
}

uint64_t data_object_size(const struct data_objects *objects, uint32_t id)
{
	struct object_key key = data_object_at(objects, id)->key;
	return key.kind == OBJECT_STATIC ? profile_function(objects->labels->profile, key.id)->size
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
