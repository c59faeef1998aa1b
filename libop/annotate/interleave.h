// SPDX-License-Identifier: GPL-2.0-or-later
/* The source lines, and the inlined calls, that go between the instructions of a listing. */
#pragma once

#include "libop/annotate/binary.h"
#include "libop/annotate/page.h"
#include "libop/image/resolver.h"

struct interleaver {
	struct page *page;
	struct sources sources;
	struct map warned; // by path
	// Of the present binary.
	const struct binary *binary;
	struct resolver *resolver;
	struct map paths; // DWARF's names, by address, to the profile's strings
	bool is_outdated; // the files that the resolver reads have been overwritten
	bool found_lines;
	// Of the present function.
	source_frames last;  // of the instruction before
	struct map furthest; // by path: the last line that was shown
};

void interleaver_init(struct interleaver *interleaver, struct page *page);
void interleaver_deinit(struct interleaver *interleaver);
void interleaver_begin_binary(struct interleaver *interleaver, const struct binary *binary);
// Warns if its debug information fell short. `row` is the image's.
void interleaver_end_binary(struct interleaver *interleaver, const struct row *row);
void interleaver_begin_function(struct interleaver *interleaver);
// Writes what belongs before the instruction at an address, if anything.
void interleaver_write(struct interleaver *interleaver, uint64_t address);
