// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An image is a body of code that was mapped: a file, anonymous memory, or the kernel. It holds
 * its file open from the time of the mapping, so later changes to the path do not reach it. It
 * never changes once it is shared, and any thread may hold a reference.
 */
#pragma once

#include <stdatomic.h>

#include "libop/base/file.h"
#include "libop/image/account.h"

enum image_kind {     // stored in sessions
	IMAGE_MARKER, // no code: a label within a context, whose text is the path
	IMAGE_CUT,    // no code: the root of incomplete stacks, whose cause is the path
	IMAGE_FILE,
	IMAGE_KERNEL,	 // named by kallsyms; addresses are run-time ones
	IMAGE_ANONYMOUS, // named by a JIT map; addresses are run-time ones
	IMAGE_UNMAPPED,
};

#define AGENT_STEM "oplens-agent" // of the libraries that are loaded into a program

// An executable segment.
struct image_segment {
	uint64_t offset, size, address;
};

struct image {
	atomic_uint references;
	enum image_kind kind;
	char *path;
	char *build_id;	      // hexadecimal; empty if there is none
	char *problem;	      // why a file could not be read, or NULL
	int fd;		      // -1 without a file, whose addresses are then file offsets
	struct origin origin; // of the paths that it names: debug files, sources, a JIT map
	uint64_t size, mtime_ns, inode;
	uint32_t owner; // of the file; of the process, for anonymous memory
	VEC(struct image_segment) segments;
	uint64_t load_start, load_end; // of all that is loaded, data included
	uint32_t jit_pid;	       // the process's id in its own namespace; 0 if no map applies
	uint64_t jit_started_ns;       // the real time before which a map is another process's
	/*
	 * In a recording of the whole system, the user who controls what it says of its code: root
	 * if everybody may believe it. Otherwise 0. That user's account pays for reading it.
	 */
	uid_t author;
	struct account *account;
	struct account *holder; // pays for its descriptors, and for a copy; see image_charge
	bool is_malformed;	// it has no file, because that defeated the parser
	bool is_left_out;	// it stands for code that an exhausted account could not pay for
	bool is_copy;		// its file was made from the memory of a process
};

struct image *image_create(enum image_kind kind, const char *path);
struct image *image_ref(struct image *image);
void image_unref(struct image *image);

/*
 * Makes fd the image's file if it is ELF and, where the image has a build ID, has that one.
 * Always takes the descriptor; accepts -1. A file that defeats the parser gives the image a
 * problem.
 */
bool image_adopt(struct image *image, int fd);
// Charges what the image holds to an account, until it is freed.
void image_charge(struct image *image, struct account *holder);
// Whether the file has been written to since it was adopted.
bool image_changed(const struct image *image);
// What to subtract from run-time addresses in a mapping to get the image's own.
uint64_t image_bias(const struct image *image, uint64_t start, uint64_t size, uint64_t offset);
