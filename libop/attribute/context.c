// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/context.h"

#include "libop/attribute/skid.h"

enum { CONTEXT_DEFERRED = -640 }; // PERF_CONTEXT_USER_DEFERRED, which older headers lack

void context_builder_deinit(struct context_builder *builder)
{
	vec_free(&builder->walk.frames);
	vec_free(&builder->last);
	kallsyms_destroy(builder->kallsyms);
}

// A sample's stack, as it was at the interrupt.
struct stack {
	const struct record *record;
	const address_space *user;
	struct chain kernel_chain, user_chain;
	bool user_deferred;
	struct walk_frame sampled;
	bool in_kernel;
	bool placed; // the walk begins with the sampled function, or says that it cannot
};

static void split_chain(struct stack *stack)
{
	const struct sample *sample = &stack->record->sample;
	struct chain whole = {sample->chain, sample->chain_length}, other = {0}, *current = &other;
	for (size_t i = 0; i < whole.length; i++) {
		uint64_t address = chain_at(whole, i);
		if (address < (uint64_t)PERF_CONTEXT_MAX) {
			current->length++;
			continue;
		}
		stack->user_deferred |= address == (uint64_t)CONTEXT_DEFERRED;
		current = address == (uint64_t)PERF_CONTEXT_KERNEL ? &stack->kernel_chain
			  : address == (uint64_t)PERF_CONTEXT_USER ? &stack->user_chain
								   : &other;
		*current = (struct chain){whole.addresses + 8 * (i + 1), 0};
	}
}

static struct skid skid_of(const struct context_builder *builder, const struct stack *stack)
{
	return (struct skid){stack->record, stack->user, builder->kallsyms, stack->sampled,
			     stack->in_kernel};
}

static struct walk_input input_of(const struct user_stack *stack, struct chain chain)
{
	return (struct walk_input){
		.arch = stack->arch,
		.registers = stack->registers,
		.stack = {stack->copy, stack->registers.value[stack->arch->sp], stack->copy_size},
		.stack_goes_on = stack->copy_end != COPY_SHORT,
		.at_return = stack->at_return,
		.chain = chain};
}

static void begin_walk(struct walk *walk)
{
	walk->frames.count = walk->reach = 0;
	walk->guessed = false;
}

// Appends the ready frames, and then those of the copy if they go on there.
static enum walk_end add_frames(struct walk *walk, const address_space *space,
				const struct user_stack *stack)
{
	static const enum walk_end ends[] = {[FRAMES_GO_ON] = WALK_NO_COPY,
					     [FRAMES_AT_ROOT] = WALK_ROOT,
					     [FRAMES_NO_RULE] = WALK_NO_RULE,
					     [FRAMES_TOO_DEEP] = WALK_SHORT_COPY};
	struct chain returns = {stack->frames, stack->frame_count};
	for (size_t i = 0; i < returns.length; i++)
		vec_push(&walk->frames, walk_frame_at(space, chain_at(returns, i) - 1));
	if (stack->frames_end != FRAMES_GO_ON || !stack->arch)
		return ends[stack->frames_end];
	struct walk_input input = input_of(stack, (struct chain){0});
	return walk_stack(space, &input, walk);
}

enum walk_end context_walk(struct context_builder *builder, const address_space *space,
			   const struct user_stack *stack)
{
	begin_walk(&builder->walk);
	return add_frames(&builder->walk, space, stack);
}

static enum walk_end unwind_copy(struct context_builder *builder, struct stack *stack)
{
	const struct user_stack *user = &stack->record->sample.user;
	uint32_t needed = 1U << user->arch->pc | 1U << user->arch->sp;
	if ((user->registers.known & needed) != needed)
		return WALK_NO_COPY;
	// Within exec, the registers are those of a program that is gone.
	if (stack->in_kernel && !user->copy_size &&
	    !space_find(stack->user, user->registers.value[user->arch->pc]))
		return WALK_ROOT;
	struct walk_input input = input_of(user, stack->user_chain);
	if (stack->record->event->moment == MOMENT_SAME)
		return walk_stack(stack->user, &input, &builder->walk);
	struct skid skid = skid_of(builder, stack);
	return skid_unwind(&skid, &input, &builder->walk, &stack->placed);
}

static enum walk_end add_user_frames(struct context_builder *builder, struct stack *stack)
{
	const struct sample *sample = &stack->record->sample;
	const struct stream_event *event = stack->record->event;
	if (sample->user.frame_count || sample->user.frames_end != FRAMES_GO_ON) {
		if (!stack->in_kernel)
			vec_push(&builder->walk.frames, stack->sampled);
		return add_frames(&builder->walk, stack->user, &sample->user);
	}
	if (sample->user.arch && sample->user.copy_end != COPY_NONE)
		return unwind_copy(builder, stack);
	if (stack->user_chain.length)
		return walk_chain(stack->user, stack->user_chain, &builder->walk);
	// A kernel thread has no user stack, and neither has a process once it has let go of its
	// memory.
	bool was_asked_for = event->attr.sample_type & PERF_SAMPLE_STACK_USER
				     ? !sample->register_abi
				     : sample->chain_length && !event->attr.exclude_callchain_user;
	return stack->in_kernel && was_asked_for && !stack->user_deferred ? WALK_ROOT
									  : WALK_NO_COPY;
}

uint32_t context_child(struct context_builder *builder, uint32_t parent,
		       const struct walk_frame *frame)
{
	struct sink *sink = builder->sink;
	if (!frame->module && frame->address == WALK_GAP)
		return sink_marker(sink, parent, IMAGE_MARKER, GAP_LABEL);
	if (!frame->module && frame->address == WALK_SKID)
		return sink_marker(sink, parent, IMAGE_MARKER, SKID_LABEL);
	return sink_node(sink, parent, frame->module, frame->address);
}

// The node of the walk's frames, less the innermost `skipped`.
static uint32_t add_nodes(struct context_builder *builder, uint32_t root, size_t skipped)
{
	struct sink *sink = builder->sink;
	if (builder->last_root != root || builder->last_epoch != sink->epoch)
		builder->last.count = 0;
	builder->last_root = root;
	builder->last_epoch = sink->epoch;
	uint32_t node = root;
	for (size_t depth = 0, count = builder->walk.frames.count; depth + skipped < count;
	     depth++) {
		const struct walk_frame *frame = &builder->walk.frames.at[count - 1 - depth];
		uint32_t image = frame->module ? sink_image(sink, frame->module) : 0;
		if (depth >= builder->last.count ||
		    builder->last.at[depth].address != frame->address ||
		    builder->last.at[depth].image != image) {
			builder->last.count = depth;
			vec_push(&builder->last,
				 {frame->address, image, context_child(builder, node, frame)});
		}
		node = builder->last.at[depth].node;
	}
	return node;
}

uint32_t context_root(struct context_builder *builder, enum walk_end end)
{
	if (builder->roots_epoch != builder->sink->epoch)
		memset(builder->roots, 0, sizeof(builder->roots));
	builder->roots_epoch = builder->sink->epoch;
	if (end != WALK_ROOT && !builder->roots[end])
		builder->roots[end] = sink_marker(builder->sink, 0, IMAGE_CUT, walk_end_cause(end));
	return builder->roots[end];
}

void context_note_shortfall(struct sink *sink, struct module *module)
{
	if (!module || module->noted_epoch == sink->epoch || !rules_shortfall(module->rules))
		return;
	module->noted_epoch = sink->epoch;
	sink_note(sink, "%s: %s, so stacks through it may be incomplete.", module->label,
		  rules_shortfall(module->rules));
}

// Leaves its frames in the builder's walk.
static enum walk_end walk_sample(struct context_builder *builder, struct stack *stack)
{
	struct walk *walk = &builder->walk;
	begin_walk(walk);
	stack->in_kernel =
		(stack->record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
	stack->sampled = walk_frame_at(stack->in_kernel ? builder->kernel : stack->user,
				       stack->record->sample.ip);
	split_chain(stack);
	for (size_t i = 0; stack->in_kernel && i < stack->kernel_chain.length; i++)
		vec_push(&walk->frames, walk_frame_at(builder->kernel,
						      chain_at(stack->kernel_chain, i) - (i > 0)));
	enum walk_end end = add_user_frames(builder, stack);
	// Each of these comes of a copy that ends too soon.
	if (stack->record->sample.user.copy_end == COPY_CUT &&
	    (end == WALK_SHORT_COPY || end == WALK_OTHER_STACK || end == WALK_SKIDDED))
		end = WALK_BACKLOG;
	if (end != WALK_ROOT && walk->frames.count)
		context_note_shortfall(builder->sink,
				       walk->frames.at[walk->frames.count - 1].module);
	return end;
}

void held_context_release(struct held_context *held)
{
	vec_each (frame, &held->frames)
		module_unref(frame->module);
	held->frames.count = 0;
}

void held_context_set(struct held_context *held, const struct walk *walk, enum walk_end end)
{
	held_context_release(held);
	held->end = end;
	vec_copy(&held->frames, &walk->frames);
	vec_each (frame, &held->frames)
		if (frame->module)
			frame->module->references++;
}

void context_hold(struct context_builder *builder, const address_space *user,
		  const struct record *record, struct held_context *held)
{
	struct stack stack = {.record = record, .user = user};
	enum walk_end end = walk_sample(builder, &stack);
	if (!builder->walk.frames.count)
		vec_push(&builder->walk.frames, stack.sampled);
	held_context_set(held, &builder->walk, end);
}

uint32_t context_of_walk(struct context_builder *builder, enum walk_end end)
{
	return add_nodes(builder, context_root(builder, end), 0);
}

uint32_t held_context_node(struct context_builder *builder, const struct held_context *held)
{
	vec_copy(&builder->walk.frames, &held->frames);
	return context_of_walk(builder, held->end);
}

struct context context_of_sample(struct context_builder *builder, const address_space *user,
				 const struct record *record, uint64_t ip)
{
	struct walk *walk = &builder->walk;
	unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	builder->walk.frames.count = 0;
	if (mode != PERF_RECORD_MISC_KERNEL && mode != PERF_RECORD_MISC_USER)
		return (struct context){.node = sink_marker(builder->sink, 0, IMAGE_MARKER,
							    mode ? "[guest]" : "[unknown]")};
	struct stack stack = {.record = record, .user = user};
	uint32_t root = context_root(builder, walk_sample(builder, &stack));

	struct context context = {.guessed = walk->guessed};
	// The sampled instruction takes the place of the innermost frame, if that is its function.
	bool has_leaf = walk->frames.count && (!stack.in_kernel || stack.kernel_chain.length);
	if (record->event->moment != MOMENT_SAME) {
		struct skid skid = skid_of(builder, &stack);
		if (!stack.placed)
			skid_place(&skid, walk);
		vec_each (frame, &walk->frames)
			context.skidded |= !frame->module && frame->address == WALK_SKID;
		has_leaf = walk->frames.count && walk->frames.at->address != WALK_SKID;
	}
	context.node = add_nodes(builder, root, has_leaf);
	if (walk->frames.count && !has_leaf && !context.skidded)
		context.node = sink_marker(builder->sink, context.node, IMAGE_MARKER, GAP_LABEL);
	stack.sampled.address += ip - record->sample.ip;
	context.node = context_child(builder, context.node, &stack.sampled);
	return context;
}
