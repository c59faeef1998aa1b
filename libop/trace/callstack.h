// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The calls that one thread is in. Frames are matched by their stack pointers, which is what
 * follows longjmp, exceptions and coroutines without knowing of them.
 *
 * Once the tree is at its limit, a call whose context is new is *folded*: what it costs is summed
 * for its caller, and its blocks count under the thread's short root, with one caller each. Now
 * and then the present stack is admitted whole, so heavy contexts get into the tree.
 */
#pragma once

#include "libop/trace/cct.h"

#define SP_UNKNOWN (UINT64_MAX - 8)

struct call_frame {
	uint64_t sp;	  // where its return address is, or SP_UNKNOWN
	uint64_t jump_sp; // one at which a jump is known to stay within the frame
	uint64_t fold;	  // 0, or the last caller in the tree << 32 | the block that it called
	oplens_context context;
	uint16_t depth;
	bool is_recursive; // and so has its caller's context
	uint8_t signal;	   // 0 in a call; else the flow that goes on after the handler, plus 1
	const struct block *call, *first;
	uint64_t floor; // the low end of the alternate signal stack that it is on, or 0
};

struct callstack {
	struct call_frame *top;
	VEC(struct call_frame) frames; // the first is the root; `count` is not kept up
	uint32_t owner;
	oplens_context root, short_root;
	struct map suspended; // by the stack pointer with which each would go on
	bool has_returned_from_root;
};

void callstack_init(struct callstack *stack, struct cct *cct, const struct blocks *blocks,
		    oplens_context creator, uint32_t thread);
void callstack_copy(struct callstack *to, const struct callstack *from);
void callstack_deinit(struct callstack *stack);
// Forgets the frames; what follows is under a root with that block.
void callstack_restart(struct callstack *stack, struct cct *cct, const struct block *root);

// Each takes the stack pointer after the transfer, or 0.
void callstack_call(struct callstack *stack, struct cct *cct, const struct block *call,
		    oplens_context context, uint64_t sp, const struct block *target);
// A return or an indirect jump that does not simply leave, or stay in, the top frame.
void callstack_jump(struct callstack *stack, struct cct *cct, const struct blocks *blocks,
		    uint64_t sp, const struct block *target, bool is_return);

// `interrupted` has the context; `flow` is given back when the handler returns.
void callstack_enter_signal(struct callstack *stack, struct cct *cct,
			    const struct block *interrupted, oplens_context context,
			    enum block_flow flow, uint64_t sp, uint64_t floor);
enum block_flow callstack_leave_signal(struct callstack *stack);

// Folds the call that has just been made, if it is the first of its context and there is no room.
void callstack_consider_folding(struct callstack *stack, struct cct *cct, const struct block *first,
				bool full);
void callstack_admit(struct callstack *stack, struct cct *cct);

// The most usual call needs no more than this.
static inline bool callstack_try_call(struct callstack *stack, const struct block *call,
				      oplens_context context, uint64_t sp,
				      const struct block *target)
{
	struct call_frame *top = stack->top;
	if (top->fold || !call->function || call->calls_itself || sp - 1 >= top->sp - 1 ||
	    top + 1 == stack->frames.at + stack->frames.capacity)
		return false;
	*++stack->top = (struct call_frame){.sp = sp,
					    .jump_sp = sp,
					    .context = context,
					    .depth = top->depth + 1,
					    .call = call,
					    .first = target,
					    .floor = top->floor};
	return true;
}
