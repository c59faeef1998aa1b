// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/identity.h"

#include <ctype.h>

#include "libop/image/demangle.h"

// The copies of a profile, sorted into classes that are split until each is one function.
struct partition {
	const struct profile *profile;
	struct identities *identities;
	uint32_t count;
	id_vec namesakes; // by copy: the first class, of those in one image with one plain name
	id_vec classes;	  // by copy
};

static const char *text_of(const struct partition *partition, uint32_t id)
{
	return strtab_get(&partition->identities->texts, id);
}

static uint32_t add_text(struct partition *partition, const char *text)
{
	return strtab_add(&partition->identities->texts, text);
}

static uint32_t add_demangled(struct partition *partition, uint32_t stem, enum demangle style)
{
	if (*text_of(partition, stem) != '_')
		return stem;
	autofree char *text = demangle(text_of(partition, stem), style);
	return add_text(partition, text);
}

// The value that the key was first seen with. No value is 0.
static uint64_t first_seen(struct map *map, uint64_t key, uint64_t value)
{
	if (!map_get(map, key))
		map_put(map, key, value);
	return map_get(map, key);
}

// Without the suffixes that GCC and LLVM give to clones and parts, each with or without a number.
static size_t stem_length(const char *name)
{
	static const char *const words[] = {".cold",	  ".part",	  ".isra",
					    ".constprop", ".lto_priv",	  ".llvm",
					    ".__uniq",	  ".specialized", ".localalias"};
	for (const char *dot = name; *dot && (dot = strchr(dot + 1, '.'));)
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			if (starts_with(dot, words[i]) && strchr(".", dot[strlen(words[i])]))
				return dot - name;
	return strlen(name);
}

// Rust's usual mangling has a hash in place of the arguments of an instance.
static bool has_rust_hash(const char *name)
{
	const char *hash = starts_with(name, "_ZN") ? strstr(name, "17h") : NULL;
	while (hash && strspn(hash + 3, "0123456789abcdef") != 16)
		hash = strstr(hash + 1, "17h");
	return hash;
}

// In the Itanium ABI's names, an L before an identifier's length means `static`.
static bool has_external_linkage(const char *name)
{
	if (!starts_with(name, "_Z") || starts_with(name, "_ZZ") || strstr(name, "_GLOBAL__N") ||
	    has_rust_hash(name) || strchr(name, '$'))
		return false;
	for (const char *at = name; (at = strchr(at, 'L'));)
		if (isdigit((unsigned char)*++at))
			return false;
	return true;
}

// Each unit spells the path of a header in its own way, such as "src/../include/list.h".
static uint32_t add_path(struct partition *partition, const char *path)
{
	autostrings string_vec parts = {0};
	strings_split(&parts, path, "/");
	autovec string_vec kept = {0};
	vec_each (part, &parts)
		if (equal(*part, "..") && kept.count)
			kept.count--;
		else if (!equal(*part, ".") && !equal(*part, ".."))
			vec_push(&kept, *part);
	autofree char *joined = strings_join(&kept, "/"),
		      *whole = concat(*path == '/' ? "/" : "", joined, NULL);
	return add_text(partition, whole);
}

static void describe_copies(struct partition *partition)
{
	const struct profile *profile = partition->profile;
	// In Go, `main.cold` is the function `cold`. Every stack of Go begins in its runtime.
	autofree bool *is_go = xcalloc(profile_count(profile, TABLE_IMAGE), sizeof(bool));
	for (uint32_t id = 1; id < partition->count; id++) {
		const struct function *row = profile_function(profile, id);
		is_go[row->image] |= starts_with(profile_string(profile, row->name), "runtime.") ||
				     ends_with(profile_string(profile, row->file), ".go");
	}
	cleanup(map_free) struct map paths = {0};
	for (uint32_t id = 1; id < partition->count; id++) {
		const struct function *row = profile_function(profile, id);
		const struct image_row *image = profile_image(profile, row->image);
		const char *name = profile_string(profile, row->name);
		struct identity *copy = &partition->identities->copies.at[id];
		bool is_jit = image->kind == IMAGE_ANONYMOUS;
		size_t length = is_jit || is_go[row->image] ? strlen(name) : stem_length(name);
		copy->stem = strtab_add_bytes(&partition->identities->texts, name, length);
		copy->name = add_demangled(partition, copy->stem, DEMANGLE_PLAIN);
		copy->is_part = name[length] &&
				(strstr(name + length, ".part") || strstr(name + length, ".cold"));
		// The resolver gives a stub's name to its two halves, and so too in the vDSO.
		if (is_jit || has_external_linkage(name) || ends_with(name, "@plt") ||
		    equal(profile_string(profile, image->path), "[vdso]"))
			continue;
		if (row->file && !map_get(&paths, row->file))
			map_put(&paths, row->file,
				add_path(partition, profile_string(profile, row->file)));
		copy->file = map_get(&paths, row->file);
		copy->line = row->file ? row->line : 0;
		copy->address = row->file && !has_rust_hash(name) ? 0 : row->start;
	}
}

// Whether DWARF's name fits that of a symbol from the same line, and no other instance's.
static bool abbreviates(const char *brief, const char *name)
{
	if (ends_with(brief, LAMBDA_SCOPE "::operator()"))
		return !strchr(brief, '<') && ends_with(name, "}::operator()");
	if (!ends_with(name, brief))
		return false;
	size_t scope = strlen(name) - strlen(brief);
	return !scope || (name[scope - 1] == ':' && !memchr(name, '<', scope));
}

/*
 * Some copies say less than the symbol of their function does: an inlined one has no address, and
 * may have been stored without its scope. A part of a session may also have had no
 * debug information for a symbol.
 */
static void complete_copies(struct partition *partition)
{
	struct identity *copies = partition->identities->copies.at;
	cleanup(map_free) struct map by_place = {0}, by_stem = {0};
	for (int completing = 0; completing < 2; completing++) {
		for (uint32_t id = 1; id < partition->count; id++) {
			const struct function *row = profile_function(partition->profile, id);
			struct identity *copy = &copies[id];
			uint64_t place = hash_bytes((uint32_t[]){row->image, row->file, row->line},
						    3 * sizeof(uint32_t)),
				 stem = map_key(row->image, copy->stem);
			if (row->file && !row->inlined) {
				map_put(&by_place, place, id);
				map_put(&by_stem, stem, id);
				continue;
			}
			bool is_bare = row->inlined && copy->name == copy->stem;
			uint32_t symbol =
				is_bare ? map_get(&by_place, place) : map_get(&by_stem, stem);
			const struct function *full = profile_function(partition->profile, symbol);
			if (!completing || !symbol ||
			    !(is_bare	     ? abbreviates(text_of(partition, copy->name),
							   text_of(partition, copies[symbol].name))
			      : row->inlined ? copy->file == copies[symbol].file &&
						       copy->line == copies[symbol].line
					     : row->start == full->start))
				continue;
			bool is_part = copy->is_part;
			*copy = copies[symbol];
			copy->is_part = is_part;
		}
	}
}

// Forgets the addresses of namesakes, unless two of them have the same symbol.
static void keep_telling_addresses(struct partition *partition, const id_vec *ambiguous)
{
	cleanup(map_free) struct map starts = {0}, repeated = {0};
	struct identity *copies = partition->identities->copies.at;
	vec_each (id, ambiguous) {
		const struct function *row = profile_function(partition->profile, *id);
		const struct identity *copy = &copies[*id];
		const char *name = profile_string(partition->profile, row->name);
		// Link-time optimisation numbers static namesakes, and Rust's hashes do as much.
		bool is_numbered = strstr(name, ".lto_priv.") || strstr(name, ".llvm.") ||
				   strstr(name, ".__uniq.") || has_rust_hash(name);
		uint32_t text =
			is_numbered && !copy->is_part ? copy->name : add_text(partition, name);
		if (copy->address &&
		    first_seen(&starts, map_key(row->image, text), copy->address) != copy->address)
			map_put(&repeated, partition->namesakes.at[*id], true);
	}
	vec_each (id, ambiguous)
		if (!map_get(&repeated, partition->namesakes.at[*id]))
			copies[*id].address = 0;
}

static uint64_t value_of(struct partition *partition, uint32_t id, enum qualifier qualifier)
{
	const struct identity *copy = &partition->identities->copies.at[id];
	switch (qualifier) {
	case QUALIFY_PARAMETERS:
		return copy->signature;
	case QUALIFY_FILE:
		return add_text(partition, lbasename(text_of(partition, copy->file)));
	case QUALIFY_LINE:
		return copy->line;
	case QUALIFY_DIRECTORY:
		return copy->file;
	default:
		return copy->address;
	}
}

// Splits the classes by one qualifier. All namesakes get it if that parts any two of them.
static void split_classes(struct partition *partition, const id_vec *ambiguous,
			  enum qualifier qualifier)
{
	cleanup(intern_deinit) struct intern classes;
	intern_init(&classes, 2 * sizeof(uint64_t), 2 * sizeof(uint64_t));
	cleanup(map_free) struct map first = {0}, parted = {0};
	vec_each (id, ambiguous) {
		uint32_t old = partition->classes.at[*id];
		uint32_t new = partition->classes.at[*id] = intern_add(
			&classes, (uint64_t[]){old, value_of(partition, *id, qualifier)});
		if (first_seen(&first, old, new) != new)
			map_put(&parted, partition->namesakes.at[*id], true);
	}
	vec_each (id, ambiguous)
		if (map_get(&parted, partition->namesakes.at[*id]))
			partition->identities->copies.at[*id].qualifiers |= qualifier;
}

static void qualify_in_images(struct partition *partition)
{
	struct identity *copies = partition->identities->copies.at;
	cleanup(intern_deinit) struct intern names;
	intern_init(&names, 3 * sizeof(uint32_t), 3 * sizeof(uint32_t));
	autofree uint32_t *sizes = xcalloc(partition->count, sizeof(*sizes));
	for (uint32_t id = 1; id < partition->count; id++) {
		const struct function *row = profile_function(partition->profile, id);
		// Only variables have a size, and none is taken for a function.
		sizes[partition->classes.at[id] = partition->namesakes.at[id] = intern_add(
			      &names, (uint32_t[]){row->image, copies[id].name, 1 + !row->size})]++;
	}
	autovec id_vec ambiguous = {0};
	for (uint32_t id = 1; id < partition->count; id++)
		if (sizes[partition->namesakes.at[id]] > 1) {
			vec_push(&ambiguous, id);
			copies[id].signature =
				add_demangled(partition, copies[id].stem, DEMANGLE_SMART);
		}
	keep_telling_addresses(partition, &ambiguous);
	for (enum qualifier qualifier = 1; qualifier <= QUALIFY_ADDRESS; qualifier <<= 1)
		split_classes(partition, &ambiguous, qualifier);
}

static void partition_init(struct partition *partition, struct identities *identities,
			   const struct profile *profile)
{
	*identities = (struct identities){0};
	strtab_init(&identities->texts);
	*partition = (struct partition){.profile = profile,
					.identities = identities,
					.count = profile_count(profile, TABLE_FUNCTION)};
	vec_extend(&identities->copies, partition->count);
	vec_extend(&partition->namesakes, partition->count);
	vec_extend(&partition->classes, partition->count);
	describe_copies(partition);
	complete_copies(partition);
	qualify_in_images(partition);
}

static void partition_deinit(struct partition *partition)
{
	vec_free(&partition->namesakes);
	vec_free(&partition->classes);
}

static void agree_with_peer(struct partition *partition, const struct profile *peer)
{
	cleanup(identities_deinit) struct identities theirs;
	cleanup(partition_deinit) struct partition other;
	partition_init(&other, &theirs, peer);
	cleanup(map_free) struct map by_name = {0};
	const struct partition *sides[] = {partition, &other};
	for (size_t side = 0; side < ARRAY_SIZE(sides); side++)
		vec_each (copy, &sides[side]->identities->copies) {
			uint32_t name = add_text(partition, text_of(sides[side], copy->name));
			map_put(&by_name, name + 1, map_get(&by_name, name + 1) | copy->qualifiers);
		}
	const struct profile *profile = partition->profile;
	for (uint32_t id = 1; id < partition->count; id++) {
		struct identity *copy = &partition->identities->copies.at[id];
		uint32_t build =
			profile_image(profile, profile_function(profile, id)->image)->build_id;
		copy->qualifiers = map_get(&by_name, copy->name + 1);
		if (!build || !strtab_find(&peer->strings, profile_string(profile, build)))
			copy->qualifiers &= QUALIFY_PARAMETERS | QUALIFY_FILE;
		if (copy->qualifiers & QUALIFY_PARAMETERS)
			copy->signature = add_demangled(partition, copy->stem, DEMANGLE_SMART);
	}
}

// All that a label shows of a function, other than its image.
struct shown {
	uint64_t address;
	uint32_t name, file, line, is_variable;
};

static struct shown shown_of(struct partition *partition, uint32_t id)
{
	const struct identity *copy = &partition->identities->copies.at[id];
	uint32_t has = copy->qualifiers;
	return (struct shown){.address = has & QUALIFY_ADDRESS ? copy->address : 0,
			      .name = has & QUALIFY_PARAMETERS ? copy->signature : copy->name,
			      .file = has & QUALIFY_DIRECTORY ? copy->file
				      : has & (QUALIFY_FILE | QUALIFY_LINE)
					      ? value_of(partition, id, QUALIFY_FILE)
					      : 0,
			      .line = has & QUALIFY_LINE ? copy->line : 0,
			      .is_variable = profile_function(partition->profile, id)->size > 0};
}

// Of namesakes in several images, the one that is nearest to the program keeps its plain name.
enum nearness { IN_KERNEL = 1, IN_RUNTIME, IN_LIBRARY, IN_PROGRAM };

static void rank_images(const struct profile *profile, id_vec *ranks)
{
	for (uint32_t id = 0; id < profile_count(profile, TABLE_IMAGE); id++) {
		const struct image_row *image = profile_image(profile, id);
		const char *name = lbasename(profile_string(profile, image->path));
		bool is_runtime = starts_with(name, "ld-") || starts_with(name, AGENT_STEM) ||
				  *name == '[' || image->kind == IMAGE_ANONYMOUS;
		vec_push(ranks, image->kind == IMAGE_KERNEL ? IN_KERNEL
				: is_runtime		    ? IN_RUNTIME
							    : IN_LIBRARY);
	}
	for (uint32_t id = 1; id < profile_count(profile, TABLE_TASK); id++) {
		uint32_t *rank = &ranks->at[profile_task(profile, id)->application];
		*rank = *rank == IN_LIBRARY ? IN_PROGRAM : *rank;
	}
}

// Builds of one path are one image here. So is all JIT code, and so are all causes of a cut stack.
static uint32_t image_key(struct partition *partition, uint32_t id)
{
	const struct profile *profile = partition->profile;
	const struct image_row *image =
		profile_image(profile, profile_function(profile, id)->image);
	return image->kind == IMAGE_CUT		? UINT32_MAX
	       : image->kind == IMAGE_ANONYMOUS ? UINT32_MAX - 1
						: image->path;
}

static void join_copies(struct partition *partition, bool qualify_images)
{
	const struct profile *profile = partition->profile;
	struct identity *copies = partition->identities->copies.at;
	autovec id_vec ranks = {0};
	rank_images(profile, &ranks);
	struct label {
		struct shown shown;
		uint32_t nearest, ties; // the best rank of an image that has it, and how many do
	};
	cleanup(intern_deinit) struct intern labels;
	intern_init(&labels, sizeof(struct label), sizeof(struct shown));
	cleanup(map_free) struct map functions = {0};
	for (int inlined = 0; inlined < 2; inlined++)
		for (uint32_t id = 1; id < partition->count; id++) {
			const struct function *row = profile_function(profile, id);
			if (inlined != (row->inlined > 0))
				continue;
			struct shown shown = shown_of(partition, id);
			uint32_t class = partition->classes.at[id] = intern_add(&labels, &shown);
			copies[id].function = first_seen(
				&functions, map_key(class + 1, image_key(partition, id)), id);
			struct label *label = intern_row(&labels, class);
			uint32_t rank = ranks.at[row->image];
			if (copies[id].function == id && rank >= label->nearest) {
				label->ties = rank == label->nearest ? label->ties + 1 : 1;
				label->nearest = rank;
			}
		}
	for (uint32_t id = 1; qualify_images && id < partition->count; id++) {
		const struct label *label = intern_row(&labels, partition->classes.at[id]);
		uint32_t rank = ranks.at[profile_function(profile, copies[id].function)->image];
		if (copies[id].name && (rank < label->nearest || label->ties > 1))
			copies[id].qualifiers |=
				rank == IN_PROGRAM ? QUALIFY_PROGRAM : QUALIFY_IMAGE;
	}
}

void identities_init(struct identities *identities, const struct profile *profile,
		     const struct profile *peer)
{
	cleanup(partition_deinit) struct partition partition;
	partition_init(&partition, identities, profile);
	if (peer)
		agree_with_peer(&partition, peer);
	join_copies(&partition, !peer);
}

void identities_deinit(struct identities *identities)
{
	if (identities->copies.count)
		strtab_deinit(&identities->texts);
	vec_free(&identities->copies);
}
