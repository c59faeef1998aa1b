// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The names of one part's frames, as tables that are appended to the part. They are made from the
 * replies to look-ups (see libop/image/lookups.h), which may come from a process that a malformed
 * file has led astray, and are read as carefully as any file.
 */
#pragma once

#include "libop/attribute/symbolizer.h"
#include "libop/base/bytes.h"

struct part_names {
	struct part_writer *part;
	struct profile tables;
	struct written written;
	id_vec locations;	  // by frame: what it has been given so far
	uint64_t bytes;		  // about how large the tables are
	struct map bytes_by_user; // for whoever adds to them
};

struct part_names *part_names_create(struct part_writer *part);
// Leaves the part.
void part_names_destroy(struct part_names *names);

// Adds the note "PATH: TEXT."
void part_names_note(struct part_names *names, const struct image *image, const char *format, ...)
	printf_like(3, 4);

// A reply, and what it is the answer to.
struct answered_frames {
	const struct image *image;
	const struct unnamed_frame *frames;
	size_t count;
	const byte_vec *reply;
	struct account *account; // pays for the reading of sources
	FILE *log;		 // may be NULL
};

// False if the reply is malformed; the frames before the fault keep their names.
bool part_names_add(struct part_names *names, const struct answered_frames *answered);
