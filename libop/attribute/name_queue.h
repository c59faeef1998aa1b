// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The frames that wait for names, in one queue for each user (the image's author). Each queue has a
 * worker process of its own, so one user's slow, huge or malformed files and downloads delay only
 * that user's names. When a worker dies on an image, that is tried once more in a fresh one, then
 * for its symbols alone, and is then given up. Kernel addresses are looked up in this process, and
 * so is everything where no worker can be had.
 *
 * A worker can also stall, on a file system or a download. That is put up with until somebody waits
 * for the names, as at the end of a recording. Then the rest of its queue is named from symbols
 * alone, and after a second stall not at all.
 *
 * All of this but `waiters` belongs to the symbolizer's thread.
 */
#pragma once

#include "libop/attribute/part_names.h"
#include "libop/image/worker.h"

// What the symbolizer knows of an image.
struct named_image {
	struct image *image; // a reference
	uint64_t serial;
	int jit_fd; // its map, or -1. Kept, since a container's /tmp goes with its last process
	uint32_t batches;	    // that are unfinished
	uint32_t failures;	    // of workers, in a row
	enum parse_failure failure; // the latest
};

// One call of symbolizer_submit.
struct submission {
	struct part_names *names;
	uint32_t batches; // that are unfinished
	bool has_news;	  // some queue has done its share since its names were last written
};

struct name_queues {
	struct zygote zygote;
	struct lookups local;
	struct map by_user;
	struct accounts accounts; // of the symbolizer's own time
	struct lookup_request request;
	_Atomic uint32_t waiters; // threads that can do nothing until the names are there
};

// Borrows the search, and takes the kallsyms, which may be NULL.
void name_queues_init(struct name_queues *queues, const struct debug_search *search,
		      struct kallsyms *kallsyms);
// They must be empty.
void name_queues_deinit(struct name_queues *queues);
// Copies frames of one image, which are sorted by address. `is_end` says that its map is finished.
void name_queues_add(struct name_queues *queues, struct submission *submission,
		     struct named_image *image, const struct unnamed_frame *frames, size_t count,
		     bool is_end);
// Takes one step: waits, unless a batch is finished at once, for a worker or the descriptor.
void name_queues_run(struct name_queues *queues, int wake_fd);
