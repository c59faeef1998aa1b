// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What reports call functions, images and lines. A function's label is its name, followed by as
 * much as tells it from the profile's other functions (see identity.h): `parse`, `dot(int)`,
 * `helper [util.c]`, `operator() [main.cc:12]`. Labels do not depend on what is selected, so they
 * are the same in every view. The text is raw: writers escape it.
 */
#pragma once

#include "libop/image/demangle.h"
#include "libop/profile/identity.h"

#define INCOMPLETE_LABEL "[incomplete]"

typedef VEC(const char *) name_vec;

// In each form, code without a name goes by its image.
enum label_form {
	LABEL_SYMBOL, // of one copy, for a table that names the image too: with parameters and
		      // suffix
	LABEL_PLAIN,  // of the function, in the stacks of one process
	LABEL_GLOBAL, // the same among those of several programs, which may each have a `main`
	LABEL_BARE,   // only its name, which others may share
	LABEL_FORMS
};

struct labels {
	const struct profile *profile;
	const struct profile *peer; // the other side of a difference, or NULL
	enum demangle style;
	bool long_filenames;
	struct identities identities; // made on demand, as the labels are
	string_vec made[LABEL_FORMS]; // by function
};

void labels_deinit(struct labels *labels);
// Makes the labels of the two sides of a difference match. Those made until now are freed.
void labels_pair(struct labels *before, struct labels *after);
const struct identity *labels_identity(struct labels *labels, uint32_t function);
const char *label_function(struct labels *labels, uint32_t function, enum label_form form);

// The copy that stands for all copies of the same function.
static inline uint32_t labels_canonical(struct labels *labels, uint32_t function)
{
	return labels_identity(labels, function)->function;
}

/*
 * Whether a call only goes on with the caller's own work. Compilers split a function, and then
 * call or inline one half in the other; a stack shows the two as one frame.
 */
bool labels_continues(struct labels *labels, uint32_t caller, uint32_t callee);

static inline const char *label_symbol(struct labels *labels, uint32_t function)
{
	return label_function(labels, function, LABEL_SYMBOL);
}

static inline const char *label_plain(struct labels *labels, uint32_t function)
{
	return label_function(labels, function, LABEL_PLAIN);
}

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
