// SPDX-License-Identifier: GPL-2.0-or-later
/* What a session keeps of a source file, so that a report shows only the right one, and safely. */
#pragma once

#include "libop/profile/profile.h"

/*
 * Returns the string of a path that the image names, or 0 for NULL. The first time, it notes which
 * version of the file this is, and on whose behalf it may be read.
 */
uint32_t source_facts_add(struct profile *profile, const struct image *image, const char *path);
