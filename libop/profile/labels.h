// SPDX-License-Identifier: GPL-2.0-or-later
/* What reports call functions, images and lines. The text is raw: writers escape it. */
#pragma once

#include "libop/image/demangle.h"
#include "libop/profile/profile.h"

#define INCOMPLETE_LABEL "[incomplete]"

typedef VEC(const char *) name_vec;

struct labels {
	const struct profile *profile;
	enum demangle style;
	bool long_filenames;
	string_vec symbols, plain; // by function, made on demand
};

void labels_deinit(struct labels *labels);
// For a table of symbols. Code without a name goes by the path of its image.
const char *label_symbol(struct labels *labels, uint32_t function);
// For a context: without parameters. Code without a name goes by "[image]".
const char *label_plain(struct labels *labels, uint32_t function);
// A label without the numbers that vary from run to run: of compilers' clones, and of threads.
char *label_across_builds(const char *label);
// Whether a source file is of the C, C++ or Rust standard library, or another installed header.
bool is_system_source(const char *path);
// The last part of a path, unless long file names were asked for.
const char *label_path(const struct labels *labels, uint32_t path);
const char *label_image(const struct labels *labels, uint32_t image);
const char *label_level(enum memory_level level);
// By its label, in any case; LEVELS if there is none.
enum memory_level level_named(const char *name);
// "file:line", or NULL.
char *label_line(const struct labels *labels, uint32_t file, uint32_t line);
