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

struct symbolizer;

// Borrows the search. Without `proc`, the root of procfs, kernel addresses get no names.
struct error *symbolizer_create(const struct debug_search *search, const char *proc,
				struct symbolizer **ret);
// Finishes what was submitted first, and forgets what still cannot be written.
void symbolizer_destroy(struct symbolizer *symbolizer);
/*
 * Takes the frames, which the part must already hold, and leaves the list empty. With `last` it
 * takes the part too, and ends it.
 */
void symbolizer_submit(struct symbolizer *symbolizer, struct part_writer *part,
		       unnamed_frames *frames, bool last);
/*
 * Waits until at most `most` submissions are unfinished; files whose reading has stalled are given
 * up meanwhile, with a note. Names, and ends of parts, that could not
 * be written are kept: this call and each submission try them again, and this call fails for as
 * long as any is unwritten.
 */
struct error *symbolizer_wait(struct symbolizer *symbolizer, size_t most);
/*
 * How many submissions there have been, and how many of those have been named, in order. Whether
 * the names are written too, symbolizer_wait(symbolizer, SIZE_MAX) tells. Any thread may call these
 * three, and none waits for naming.
 */
uint64_t symbolizer_submitted(struct symbolizer *symbolizer);
uint64_t symbolizer_finished(struct symbolizer *symbolizer);
