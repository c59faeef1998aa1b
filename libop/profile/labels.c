// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/labels.h"

void labels_deinit(struct labels *labels)
{
	strings_free(&labels->symbols);
	strings_free(&labels->plain);
}

static char *make_label(const struct labels *labels, uint32_t id, bool plain)
{
	const struct profile *profile = labels->profile;
	const struct function *function = profile_function(profile, id);
	if (function->name)
		return demangle(profile_string(profile, function->name),
				plain && labels->style != DEMANGLE_NONE ? DEMANGLE_PLAIN
									: labels->style);
	const struct image_row *image = profile_image(profile, function->image);
	const char *path = profile_string(profile, image->path);
	if (image->kind == IMAGE_CUT)
		return xstrdup(INCOMPLETE_LABEL);
	if (!plain || *path == '[')
		return xstrdup(path);
	if (image->kind == IMAGE_ANONYMOUS)
		return xstrdup("[anon]");
	return image->kind == IMAGE_KERNEL ? xstrdup("[kernel]")
					   : format_text("[%s]", lbasename(path));
}

static const char *cached_label(const struct labels *labels, string_vec *cache, uint32_t function)
{
	if (function >= cache->count)
		vec_extend(cache, profile_count(labels->profile, TABLE_FUNCTION));
	if (!cache->at[function])
		cache->at[function] = make_label(labels, function, cache == &labels->plain);
	return cache->at[function];
}

const char *label_symbol(struct labels *labels, uint32_t function)
{
	return cached_label(labels, &labels->symbols, function);
}

const char *label_plain(struct labels *labels, uint32_t function)
{
	return cached_label(labels, &labels->plain, function);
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
