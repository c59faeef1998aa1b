// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/callstack.h"

enum {
	DEEPEST_CONTEXT = 4096,
	LARGEST_FRAME = 1 << 28,
	ROOT_FRAME = 4096, // what the outermost function may hold above its first call
};

struct suspended {
	size_t count;
	struct call_frame frames[];
};

static size_t frame_count(const struct callstack *stack)
{
	return stack->top + 1 - stack->frames.at;
}

static void set_frames(struct callstack *stack, const struct call_frame *frames, size_t count)
{
	vec_reserve(&stack->frames, count + 1);
	memcpy(stack->frames.at, frames, count * sizeof(*frames));
	stack->top = stack->frames.at + count - 1;
}

static void set_root(struct callstack *stack, oplens_context root)
{
	set_frames(stack, &(struct call_frame){.sp = SP_UNKNOWN, .context = root}, 1);
}

void callstack_init(struct callstack *stack, struct cct *cct, const struct blocks *blocks,
		    oplens_context creator, uint32_t thread)
{
	*stack = (struct callstack){.owner = thread << 1};
	stack->root = cct_append(cct, creator, blocks->all.at[creator ? BLOCK_THREAD : BLOCK_ROOT],
				 stack->owner);
	stack->short_root = cct_append(cct, 0, blocks->all.at[BLOCK_SHORT_ROOT], stack->owner | 1);
	set_root(stack, stack->root);
}

void callstack_copy(struct callstack *to, const struct callstack *from)
{
	*to = (struct callstack){
		.owner = from->owner, .root = from->root, .short_root = from->short_root};
	set_frames(to, from->frames.at, frame_count(from));
}

void callstack_deinit(struct callstack *stack)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&stack->suspended, slot));)
		free(slot->pointer);
	map_free(&stack->suspended);
	vec_free(&stack->frames);
	stack->top = NULL;
}

void callstack_restart(struct callstack *stack, struct cct *cct, const struct block *root)
{
	// These roots are found again under the short root's handle, and stand under nothing.
	oplens_context context = cct_add(cct, stack->short_root, root, false, stack->owner)->base;
	cct_slot(cct, context)->caller = 0;
	set_root(stack, context);
}

// The context of a block's last instruction.
static oplens_context last_of(struct cct *cct, oplens_context caller, const struct block *block,
			      uint32_t owner)
{
	return cct_add(cct, caller, block, false, owner)->base + block->public.instruction_count -
	       1;
}

static struct call_frame *push(struct callstack *stack, struct cct *cct, const struct block *call,
			       oplens_context context, uint64_t sp, bool is_recursive)
{
	size_t count = frame_count(stack);
	vec_reserve(&stack->frames, count + 2);
	struct call_frame *top = stack->top = stack->frames.at + count, *below = top - 1;
	*top = (struct call_frame){.sp = sp ? sp : SP_UNKNOWN,
				   .jump_sp = sp,
				   .fold = below->fold,
				   .context = context,
				   .depth = below->depth + (!is_recursive && !below->fold),
				   .is_recursive = is_recursive,
				   .call = call,
				   .floor = below->floor};
	if (is_recursive)
		top->context = below->context;
	else if (top->fold)
		top->context = last_of(cct, stack->short_root, call, stack->owner | 1);
	return top;
}

// Whether a stack pointer above the top frame's is still on the same stack.
static bool is_within(const struct callstack *stack, uint64_t sp)
{
	const struct call_frame *first = stack->frames.at + 1;
	return stack->top >= first && sp > stack->top->sp && sp - ROOT_FRAME <= first->sp;
}

static void pop_below(struct callstack *stack, uint64_t sp)
{
	while (stack->top > stack->frames.at && stack->top->sp < sp)
		stack->top--;
}

void callstack_call(struct callstack *stack, struct cct *cct, const struct block *call,
		    oplens_context context, uint64_t sp, const struct block *target)
{
	// Frames that were left without a return, where the jump had no stack pointer to show it.
	if (sp && !stack->top->floor && is_within(stack, sp + 1)) {
		pop_below(stack, sp + 1);
		context = last_of(cct, stack->top->context, call,
				  stack->owner | (stack->top->fold != 0));
	}
	const struct block *entered = stack->top->first;
	bool is_direct =
		call->public.instructions[call->public.instruction_count - 1].type == OPLENS_CALL;
	bool is_recursive = call->function
				    ? call->calls_itself
				    : is_direct && entered && entered->address == target->address;
	push(stack, cct, call, context, sp, is_recursive)->first = target;
}

static void suspend(struct callstack *stack)
{
	size_t count = frame_count(stack);
	if (stack->top->sp == SP_UNKNOWN)
		return;
	struct suspended *saved = xmalloc(sizeof(*saved) + count * sizeof(*saved->frames));
	saved->count = count;
	memcpy(saved->frames, stack->frames.at, count * sizeof(*saved->frames));
	free((void *)map_put(&stack->suspended, stack->top->sp + 8, (uintptr_t)saved));
}

// A coroutine goes on as if the call that left it returned.
static bool resume(struct callstack *stack, uint64_t sp, const struct block *target)
{
	struct suspended *saved = map_get_pointer(&stack->suspended, sp);
	if (!saved || saved->frames[saved->count - 1].call->end != target->address)
		return false;
	map_remove(&stack->suspended, sp);
	suspend(stack);
	set_frames(stack, saved->frames, saved->count - 1);
	free(saved);
	return true;
}

static bool return_to_match(struct callstack *stack, uint64_t sp)
{
	for (struct call_frame *frame = stack->top; frame > stack->frames.at; frame--) {
		if (frame->sp + 8 == sp || (!sp && !frame->signal)) {
			stack->top = frame - 1;
			return true;
		}
		if (!sp)
			break;
	}
	return false;
}

static void leave_alternate_stack(struct callstack *stack, uint64_t sp)
{
	struct call_frame *frame = stack->top;
	while (frame->floor && frame[-1].floor == frame->floor)
		frame--;
	if (frame->floor && (sp < frame->floor || sp > frame->sp + 8))
		stack->top = frame - 1;
}

void callstack_jump(struct callstack *stack, struct cct *cct, const struct blocks *blocks,
		    uint64_t sp, const struct block *target, bool is_return)
{
	if (resume(stack, sp, target) || (is_return && return_to_match(stack, sp)))
		return;
	stack->has_returned_from_root |= is_return && stack->top == stack->frames.at;
	if (!sp)
		return;
	leave_alternate_stack(stack, sp);
	struct call_frame *top = stack->top;
	if (top->sp == SP_UNKNOWN || top->sp == sp ||
	    (!target->is_entry && top->sp > sp && top->sp - sp < LARGEST_FRAME)) {
		if (top->sp == SP_UNKNOWN && is_return && top > stack->frames.at && !top->signal)
			stack->top--;
		else if (!is_return)
			top->jump_sp = sp;
	} else if (!target->is_entry && is_within(stack, sp)) {
		pop_below(stack, sp);
	} else {
		// A function that is entered without a call begins a coroutine.
		suspend(stack);
		if (target->is_entry)
			set_root(stack, stack->root);
		else
			callstack_restart(stack, cct, blocks->all.at[BLOCK_OTHER_STACK]);
	}
}

void callstack_enter_signal(struct callstack *stack, struct cct *cct,
			    const struct block *interrupted, oplens_context context,
			    enum block_flow flow, uint64_t sp, uint64_t floor)
{
	// The handler returns from the second frame, into code that asks the kernel to end both.
	struct call_frame *frame = push(stack, cct, interrupted, context, sp ? sp + 8 : 0, false);
	frame->signal = flow + 1;
	frame->floor = floor;
	push(stack, cct, interrupted, context, sp, true);
}

enum block_flow callstack_leave_signal(struct callstack *stack)
{
	for (struct call_frame *frame = stack->top; frame > stack->frames.at; frame--) {
		if (frame->signal) {
			stack->top = frame - 1;
			return frame->signal - 1;
		}
	}
	return BLOCK_PLAIN;
}

void callstack_consider_folding(struct callstack *stack, struct cct *cct, const struct block *first,
				bool full)
{
	struct call_frame *top = stack->top;
	if (top->fold || top->is_recursive || top->first != first ||
	    (!full && top->depth <= DEEPEST_CONTEXT))
		return;
	top->fold = map_key(top->context, first->public.id);
	top->context = last_of(cct, stack->short_root, top->call, stack->owner | 1);
}

void callstack_admit(struct callstack *stack, struct cct *cct)
{
	struct call_frame *frame = stack->top;
	while (frame[-1].fold)
		frame--;
	for (uint64_t fold = 0; frame <= stack->top; frame++) {
		const struct call_frame *below = frame - 1;
		if (frame->is_recursive || fold) {
			frame->context = frame->is_recursive ? below->context : frame->context;
			frame->depth = below->depth;
			frame->fold = fold;
			continue;
		}
		oplens_context context = last_of(cct, below->context, frame->call, stack->owner);
		frame->depth = below->depth + 1;
		if (frame->depth > DEEPEST_CONTEXT && frame->first)
			fold = map_key(context, frame->first->public.id);
		else if (frame->first)
			cct_add(cct, context, frame->first, true, stack->owner);
		frame->context = fold ? frame->context : context;
		frame->fold = fold;
	}
}
