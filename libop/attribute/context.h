// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A calling context is a path in the profile's tree, from a thread's outermost user frame down to
 * the sampled instruction, with any kernel frames last. The builder gets a stack's frames, by
 * unwinding or as they came, and finds or adds their nodes. A stack that did not reach its root
 * hangs under a marker that gives the cause.
 */
#pragma once

#include "libop/attribute/sink.h"
#include "libop/image/kallsyms.h"
#include "libop/stream/record.h"
#include "libop/unwind/walk.h"

// Stands below callers that were found at the interrupt, and may not be those of the sample.
#define SKID_LABEL "[skid]"
// Stands where a chain of frame pointers may have passed over callers.
#define GAP_LABEL "[missing frames]"

struct context_step {
	uint64_t address;
	uint32_t image, node;
};

struct context_builder {
	struct sink *sink;
	const address_space *kernel;
	struct kallsyms *kallsyms; // owned
	struct walk walk;
	// The last context, outermost first: the next one mostly begins alike.
	VEC(struct context_step) last;
	uint32_t last_root, last_epoch;
	uint32_t roots[WALK_ENDS], roots_epoch;
};

void context_builder_deinit(struct context_builder *builder);

struct context {
	uint32_t node;
	bool guessed; // some caller rests on a frame pointer
	bool skidded;
};

// A context that can be made again in a later part.
struct held_context {
	VEC(struct walk_frame) frames; // with references to their modules
	enum walk_end end;
};

// Replaces what is held with the context of a sample that is of one moment.
void context_hold(struct context_builder *builder, const address_space *user,
		  const struct record *record, struct held_context *held);
void held_context_set(struct held_context *held, const struct walk *walk, enum walk_end end);
void held_context_release(struct held_context *held);
uint32_t held_context_node(struct context_builder *builder, const struct held_context *held);

// Leaves the frames of a stack that is no sample's in the builder's walk.
enum walk_end context_walk(struct context_builder *builder, const address_space *space,
			   const struct user_stack *stack);
// The node of the frames that are in the builder's walk.
uint32_t context_of_walk(struct context_builder *builder, enum walk_end end);

// Notes once in each part that unwind information of the module, which may be NULL, was not read.
void context_note_shortfall(struct sink *sink, struct module *module);

// The node under which stacks that ended so begin.
uint32_t context_root(struct context_builder *builder, enum walk_end end);
uint32_t context_child(struct context_builder *builder, uint32_t parent,
		       const struct walk_frame *frame);

// `ip` is the instruction that gets the sample. The frames are left in the builder's walk.
struct context context_of_sample(struct context_builder *builder, const address_space *user,
				 const struct record *record, uint64_t ip);
