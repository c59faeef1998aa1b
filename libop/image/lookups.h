// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Look-ups in bulk, in a form that can pass between processes. A request is complete in itself: it
 * describes one image, and lists addresses in it. Whoever answers keeps resolvers open between
 * requests, but only as a cache, so any request may go to a fresh process.
 *
 * A reply is a sequence of varints and strings. For each address it has the name; unless that is
 * NULL, the start, size, field and number of frames; and for each frame, outermost first, the
 * function, the file and line of its declaration, and the file and line of the address. The
 * shortfall and the log of the search follow. A string is a number: 0 for NULL, the position of an
 * earlier one from 1, or the next position followed by the text and a NUL.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/image/resolver.h"

enum { LOOKUPS_IN_REQUEST = 4096, REPLY_LIMIT = 128 << 20 };

struct lookup_request {
	uint64_t serial; // tells the image from all others
	enum image_kind kind;
	uid_t user; // of its origin
	bool has_root, has_problem;
	bool symbols_only; // as in struct debug_search
	bool is_end;	   // its JIT map is finished
	char path[PATH_MAX];
	uint32_t count;
	bool is_data[LOOKUPS_IN_REQUEST];
	uint64_t addresses[LOOKUPS_IN_REQUEST]; // sorted; only `count` of them are sent
};

// The descriptors that go with a request: the image's file or JIT map, and its origin's root.
enum { LOOKUP_FILE, LOOKUP_ROOT, LOOKUP_FDS };

struct lookups {
	const struct debug_search *search;
	struct kallsyms *kallsyms; // may be NULL
	// If given, it is told before each step what that may take, with the memory of all images.
	void (*limit)(struct parse_limits limits, bool may_download);
	struct map images; // by serial
};

void lookups_deinit(struct lookups *lookups);
// Borrows the descriptors. Fails if memory ran out, or the reply would pass its limit.
bool lookups_answer(struct lookups *lookups, const struct lookup_request *request,
		    const int fds[LOOKUP_FDS], byte_vec *reply);
