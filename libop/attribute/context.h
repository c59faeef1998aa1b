// SPDX-License-Identifier: GPL-2.0-or-later
/* The calling context of a sample: its user frames, then its kernel frames. */
#pragma once

#include "libop/attribute/sink.h"
#include "libop/stream/record.h"
#include "libop/unwind/walk.h"

struct context_builder {
	struct sink *sink;
	const address_space *kernel;
	struct walk walk;
	// The last context, outermost first: the next one mostly begins alike.
	VEC(struct context_step {
		uint64_t address;
		uint32_t image, node;
	}) last;
	uint32_t last_root, last_epoch;
};

void context_builder_deinit(struct context_builder *builder);

struct context {
	uint32_t node;
	bool guessed; // some caller rests on a frame pointer
};

struct context context_of_sample(struct context_builder *builder, const address_space *user,
				 const struct record *record);
