// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Names frames on a thread of its own, so that samples reach the disk while debug information is
 * being read or downloaded. It appends its findings to the part that the frames are in. The
 * files themselves are parsed in other processes: see name_queue.h.
 */
#pragma once

#include "libop/image/debug_file.h"
#include "libop/profile/part.h"

struct unnamed_frame {
	uint64_t address;
	struct image *image; // a reference
	uint32_t frame, image_id;
	enum frame_kind kind;
	uint64_t slide; // what the frame's address is less than this one
};

typedef VEC(struct unnamed_frame) unnamed_frames;

struct namer;

// Borrows the search. Without `proc`, the root of procfs, kernel addresses get no names.
struct error *namer_create(const struct debug_search *search, const char *proc, struct namer **ret);
// Finishes what was submitted first, and forgets what still cannot be written.
void namer_destroy(struct namer *namer);
/*
 * Takes the frames, which the part must already hold, and leaves the list empty. With `last` it
 * takes the part too, and ends it.
 */
void namer_submit(struct namer *namer, struct part_writer *part, unnamed_frames *frames, bool last);
/*
 * Waits until at most `most` submissions are unfinished; files whose reading has stalled are given
 * up meanwhile, with a note. Names, and ends of parts, that could not
 * be written are kept: this call and each submission try them again, and this call fails for as
 * long as any is unwritten.
 */
struct error *namer_wait(struct namer *namer, size_t most);
/*
 * How many submissions there have been, and how many of those have been named, in order. Whether
 * the names are written too, namer_wait(namer, SIZE_MAX) tells. Any thread may call these three,
 * and none waits for naming.
 */
uint64_t namer_submitted(struct namer *namer);
uint64_t namer_finished(struct namer *namer);
