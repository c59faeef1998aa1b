// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/labels.h"

#include <inttypes.h>

void labels_deinit(struct labels *labels)
{
	for (enum label_form form = 0; form < LABEL_FORMS; form++)
		strings_free(&labels->made[form]);
	identities_deinit(&labels->identities);
}

void labels_pair(struct labels *before, struct labels *after)
{
	labels_deinit(before);
	labels_deinit(after);
	before->peer = after->profile;
	after->peer = before->profile;
}

const struct identity *labels_identity(struct labels *labels, uint32_t function)
{
	if (function >= labels->identities.copies.count) {
		identities_deinit(&labels->identities);
		identities_init(&labels->identities, labels->profile, labels->peer);
	}
	return &labels->identities.copies.at[function];
}

bool labels_continues(struct labels *labels, uint32_t caller, uint32_t callee)
{
	return labels_canonical(labels, caller) == labels_canonical(labels, callee) &&
	       labels_identity(labels,
			       profile_function(labels->profile, callee)->inlined ? caller : callee)
		       ->is_part;
}

// The last part of an image's path, unless that of another ends in the same.
static const char *brief_path(const struct profile *profile, const struct image_row *image)
{
	const char *path = profile_string(profile, image->path);
	if (*path != '[' && (image->kind == IMAGE_ANONYMOUS || image->kind == IMAGE_KERNEL))
		return image->kind == IMAGE_ANONYMOUS  ? "anon"
		       : equal(path, "/proc/kallsyms") ? "kernel"
						       : lbasename(path);
	for (uint32_t id = 1; id < profile_count(profile, TABLE_IMAGE); id++) {
		const char *other = profile_string(profile, profile_image(profile, id)->path);
		if (other != path && equal(lbasename(other), lbasename(path)))
			return path;
	}
	return lbasename(path);
}

static char *label_unnamed(const struct labels *labels, const struct image_row *image,
			   enum label_form form)
{
	const char *path = profile_string(labels->profile, image->path);
	if (image->kind == IMAGE_CUT)
		return xstrdup(INCOMPLETE_LABEL);
	if (form == LABEL_SYMBOL || *path == '[')
		return xstrdup(path);
	return format_text("[%s]", image->kind == IMAGE_KERNEL ? "kernel"
				   : labels->peer && image->kind == IMAGE_FILE
					   ? lbasename(path)
					   : brief_path(labels->profile, image));
}

// Appends such as " [util.c:12]" or " [0x1139, libm.so.6]".
static char *qualify(char *name, const struct labels *labels, uint32_t id, uint32_t qualifiers)
{
	const struct identity *copy = &labels->identities.copies.at[id];
	const struct profile *profile = labels->profile;
	const char *path = strtab_get(&labels->identities.texts, copy->file),
		   *file = qualifiers & QUALIFY_DIRECTORY ? path : lbasename(path);
	autostrings string_vec parts = {0};
	if (copy->file && qualifiers & QUALIFY_LINE)
		strings_add(&parts, "%s:%u", file, copy->line);
	else if (copy->file && qualifiers & (QUALIFY_FILE | QUALIFY_DIRECTORY))
		strings_add(&parts, "%s", file);
	if (copy->address && qualifiers & QUALIFY_ADDRESS)
		strings_add(&parts, "0x%" PRIx64, copy->address);
	if (qualifiers & (QUALIFY_IMAGE | QUALIFY_PROGRAM)) {
		const char *image = brief_path(
			profile, profile_image(profile, profile_function(profile, id)->image));
		image += *image == '[';
		strings_add(&parts, "%.*s", (int)strlen(image) - ends_with(image, "]"), image);
	}
	autofree char *joined = strings_join(&parts, ", ");
	return parts.count ? reconcat(name, name, " [", joined, "]", NULL) : name;
}

static char *make_label(struct labels *labels, uint32_t id, enum label_form form)
{
	const struct function *row = profile_function(labels->profile, id);
	if (!row->name)
		return label_unnamed(labels, profile_image(labels->profile, row->image), form);
	const struct identity *copy = labels_identity(labels, id);
	// Tables of symbols have a column for the image.
	if (form == LABEL_SYMBOL)
		return qualify(demangle(profile_string(labels->profile, row->name), labels->style),
			       labels, id, copy->qualifiers & ~(QUALIFY_IMAGE | QUALIFY_PROGRAM));
	id = copy->function;
	copy = labels_identity(labels, id);
	uint32_t qualifiers = form == LABEL_BARE    ? 0
			      : form == LABEL_PLAIN ? copy->qualifiers & ~QUALIFY_PROGRAM
						    : copy->qualifiers;
	uint32_t name = labels->style == DEMANGLE_NONE	  ? copy->stem
			: qualifiers & QUALIFY_PARAMETERS ? copy->signature
							  : copy->name;
	return qualify(xstrdup(strtab_get(&labels->identities.texts, name)), labels, id,
		       qualifiers);
}

const char *label_function(struct labels *labels, uint32_t function, enum label_form form)
{
	string_vec *made = &labels->made[form];
	if (function >= made->count)
		vec_extend(made, profile_count(labels->profile, TABLE_FUNCTION));
	if (!made->at[function])
		made->at[function] = make_label(labels, function, form);
	return made->at[function];
}

char *label_across_builds(const char *label)
{
	static const char *const clones[] = {".llvm.", ".lto_priv.", ".constprop.", ".isra.",
					     ".part.", ".cold.",     ".__uniq."};
	static const char thread[] = "[thread ";
	if (starts_with(label, thread))
		return concat(thread,
			      label + strlen(thread) +
				      strspn(label + strlen(thread), "0123456789 "),
			      NULL);
	char *name = xstrdup(label);
	for (size_t i = 0; strchr(name, '.') && i < ARRAY_SIZE(clones); i++) {
		for (char *at = name; (at = strstr(at, clones[i]));) {
			at += strlen(clones[i]) - 1;
			const char *rest = at + 1 + strspn(at + 1, "0123456789");
			if (rest > at + 1)
				memmove(at, rest, strlen(rest) + 1);
		}
	}
	return name;
}

bool is_system_source(const char *path)
{
	return starts_with(path, "/usr/include/") || starts_with(path, "/usr/lib/") ||
	       starts_with(path, "/rustc/") || starts_with(path, "/rust/deps/") ||
	       starts_with(path, "/usr/src/rustc-") || strstr(path, "/include/c++/");
}

const char *label_path(const struct labels *labels, uint32_t path)
{
	const char *text = profile_string(labels->profile, path);
	return labels->long_filenames ? text : lbasename(text);
}

const char *label_image(const struct labels *labels, uint32_t id)
{
	const struct image_row *image = profile_image(labels->profile, id);
	return !id			  ? "[all]"
	       : image->kind == IMAGE_CUT ? INCOMPLETE_LABEL
					  : label_path(labels, image->path);
}

const char *label_level(enum memory_level level)
{
	static const char *const names[LEVELS] = {
		[LEVEL_UNKNOWN] = "unknown",
		[LEVEL_L1] = "L1",
		[LEVEL_LFB] = "LFB",
		[LEVEL_L2] = "L2",
		[LEVEL_L3] = "L3",
		[LEVEL_L4] = "L4",
		[LEVEL_CACHE] = "cache",
		[LEVEL_RAM] = "RAM",
		[LEVEL_PMEM] = "PMEM",
		[LEVEL_CXL] = "CXL",
		[LEVEL_PEER] = "peer",
		[LEVEL_IO] = "I/O",
		[LEVEL_UNCACHED] = "uncached",
		[LEVEL_PAST_L1] = "L1-miss",
		[LEVEL_PAST_L2] = "L2-miss",
		[LEVEL_PAST_L3] = "L3-miss",
	};
	return names[level];
}

enum memory_level level_named(const char *name)
{
	enum memory_level level = 0;
	while (level < LEVELS && strcasecmp(name, label_level(level)) != 0)
		level++;
	return level;
}

char *label_line(const struct labels *labels, uint32_t file, uint32_t line)
{
	return file ? format_text("%s:%u", label_path(labels, file), line) : NULL;
}
