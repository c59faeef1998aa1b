// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A directory of annotated files, each at the path of its source. Nothing is written outside it,
 * whatever the paths or the links in it, and only earlier annotations are replaced.
 */
#pragma once

#include "libop/base/error.h"
#include "libop/base/intern.h"

struct mirror {
	const char *path;
	const char *signature; // text that every annotated file holds
	bool private;
	int fd;
	struct strtab written;
};

// Makes the directory if need be. On failure the caller still calls mirror_close.
struct error *mirror_open(struct mirror *mirror, const char *path, const char *signature,
			  bool private);
void mirror_close(struct mirror *mirror);
// Writes a file whole or not at all. A ".." in the source's path becomes "__".
struct error *mirror_write(struct mirror *mirror, const char *source, const char *text,
			   size_t size);
